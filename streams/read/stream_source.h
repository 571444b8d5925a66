/* stream_source.h: a stream's committed messages, as the queue engine reads a log. */
#pragma once

#include "queues/message_source.h"

struct stream;

/* The source skips removed and undecodable messages. Close it before the stream closes. */
struct message_source *stream_source_open(struct stream *stream, struct task *wake);
