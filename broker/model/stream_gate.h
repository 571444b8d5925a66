/* stream_gate.h: keeps this cluster's publishes out of a stream that is a copy of another. A mirror refuses them. While
 * a migration follows the stream, they wait, unconfirmed and in order, on the node of their publisher.
 * Gates follow from the notes of parameters, so every node has them, also after a restart.
 * Ownership: a gate belongs to its declared queue. Threading: loop thread only. */
#pragma once

#include "broker/model/declared_queue.h"

/* Of a parameter in a vhost: the name of a stream there. */
#define NOTE_READ_ONLY_STREAM BYTES("read-only-stream")
/* Of a global parameter: what stream_gate_add_name() has written for each stream. */
#define NOTE_FOLLOWED_STREAMS BYTES("followed-streams")

void stream_gate_add_name(struct buffer *note, struct bytes vhost, struct bytes name);
/* Whether the notes have one of the two above. */
bool stream_gate_is_in_notes(struct bytes notes);
/* Gives a queue the gate that the parameters ask for. */
void stream_gate_update(struct declared_queue *queue);
void stream_gate_update_all(struct broker *broker);
/* For a queue that is being destroyed. Messages that wait are routed again, or refused. */
void stream_gate_close(struct declared_queue *queue);
/* Fails for a mirror. */
bool stream_gate_check_writable(const struct queue_identity *identity, struct error *err);
