/* reader.h: an AMQP consumer of a stream, as its files share it.
 * reader.c delivers under credit. group_reader.c adds a member's turn, and what the member owes its group. */
#pragma once

#include "streams/groups/consumer_group.h"
#include "streams/read/message_iterator.h"
#include "streams/stream_internal.h"

struct stream_reader {
    struct attachment attachment;
    struct job job;
    uint64_t next_id;
    uint32_t unacked_count;
    bool started;    /* Its consumer takes deliveries. */
    bool has_failed; /* The last read has met damage. */
    struct message_iterator iterator;
    struct group_reader *in_group; /* NULL for one that reads alone. */
};

/* reader_arguments.c. The name is empty for one that asks for no group. */
bool reader_parse_start(const struct stream *stream, struct bytes arguments, struct stream_start *start,
                        struct error *err);
bool reader_parse_group(const struct stream *stream, struct bytes arguments, struct bytes *name, struct error *err);
bool reader_check_consumer(const struct consumer *consumer, struct bytes arguments, const char *label,
                           struct error *err);

/* group_reader.c. `start` places a new group, and becomes the group's position if it has one. */
bool group_reader_join(struct stream_reader *reader, struct bytes name, const struct consumer *consumer,
                       struct stream_start *start, struct error *err);
/* In place of message_iterator_next(). A message that it gives must go out as the reader's next delivery. */
enum log_read group_reader_next(struct stream_reader *reader, struct iterated_message *next, bool *redelivered);
void group_reader_settle(struct stream_reader *reader, const struct settlement *settlement);
/* Follows each change: tells the group how far it has got, and gives up its turn or its place if it is due to. */
void group_reader_update(struct stream_reader *reader);
void group_reader_free(struct stream_reader *reader);
