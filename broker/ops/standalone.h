/* standalone.h: what `leveret --force-standalone` does to the state of a broker that is open on a check of its store.
 */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"

struct broker;

/* Prepares a salvage that leaves a cluster of one. It has a new identity, so the old nodes take it for another cluster.
 * `report` gets a line for each queue that may lack messages, or is gone. */
bool standalone_prepare(struct broker *broker, struct buffer *report, struct error *err);
