/* stream_source.h: a stream's committed messages, as the queue engine reads a log. */
#pragma once

#include "queues/message_source.h"

struct stream;

/* It passes over what retention or compaction has taken, and what cannot be decoded. Close it before the stream goes.
 */
struct message_source *stream_source_open(struct stream *stream, struct task *wake);
