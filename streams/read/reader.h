/* reader.h: an AMQP consumer of a stream, as its files share it. reader.c delivers under credit. group_reader.c adds
 * what a member of a group needs. */
#pragma once

#include "streams/groups/consumer_group.h"
#include "streams/read/message_iterator.h"
#include "streams/stream_internal.h"

struct stream_reader {
    struct attachment attachment;
    struct job job;
    uint64_t next_id;
    uint32_t unacked_count;
    bool started;    /* Its consumer has been resumed. */
    bool has_failed; /* The last read has met damage. */
    struct request_slot drain;
    struct message_iterator iterator;
    struct group_reader *in_group; /* NULL for a reader outside any group. */
};

/* reader_arguments.c. The group's name is empty for a consumer that asks for no group. */
bool reader_parse_start(const struct stream *stream, struct bytes arguments, struct stream_start *start,
                        struct error *err);
bool reader_parse_group(const struct stream *stream, struct bytes arguments, struct bytes *name, struct error *err);
bool reader_check_consumer(const struct consumer *consumer, struct bytes arguments, const char *label,
                           struct error *err);

/* group_reader.c. `start` is the position of a new group, and is overwritten if the group has one. */
bool group_reader_join(struct stream_reader *reader, struct bytes name, const struct consumer *consumer,
                       struct stream_start *start, struct error *err);
/* Replaces message_iterator_next(). A message that it gives must be the reader's next delivery. */
enum log_read group_reader_next(struct stream_reader *reader, struct iterated_message *next, bool *redelivered);
bool group_reader_is_active(const struct stream_reader *reader);
void group_reader_settle(struct stream_reader *reader, const struct settlement *settlement);
/* Call it after each change. Reports the reader's position to its group, and releases or leaves the group if due. */
void group_reader_update(struct stream_reader *reader);
void group_reader_free(struct stream_reader *reader);
