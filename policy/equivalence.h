/* equivalence.h: the comparisons behind a redeclaration, with RabbitMQ's "inequivalent arg" texts. */
#pragma once

#include "core/base/error.h"
#include "core/message/table.h"

bool equivalent_flag(const char *name, bool received, bool current, const char *label, struct error *err);
bool equivalent_word(const char *name, struct bytes received, struct bytes current, const char *label,
                     struct error *err);
/* NULL stands for an absent argument. */
bool equivalent_field(struct bytes key, const struct field *received, const struct field *current, const char *label,
                      struct error *err);
/* Compares what two tables hold under `key`. Integers of any width compare by value. */
bool equivalent_argument(struct bytes key, struct bytes received, struct bytes current, const char *label,
                         struct error *err);
