/* case.h: how a case is declared, and the one header that a file of cases includes. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "harness/control.h"
#include "support/check.h"
#include "support/connection.h"
#include "support/dead_letter.h"
#include "support/message.h"
#include "support/raw.h"
#include "support/scratch.h"
#include "support/table.h"
#include "support/topology.h"

/* Marks an intended difference, by a name to search for: true on Leveret, false on any other broker. */
#define LEVERET_DIFFERS(name) broker_is_leveret()

/* The body has `ch`, an open channel on a connection of its own. */
#define CASE(suite, name) CASE_WITH_(suite, name, case_begin)
/* The same, for a case that disturbs the whole broker: no other runs beside it. */
#define CASE_ALONE(suite, name) CASE_WITH_(suite, name, case_begin_alone)

#define CASE_WITH_(suite, name, begin)                                                                                 \
    static void suite##_##name(struct channel *ch);                                                                    \
    Test(suite, name, .init = (begin), .fini = case_end)                                                               \
    {                                                                                                                  \
        suite##_##name(channel_connect());                                                                             \
    }                                                                                                                  \
    static void suite##_##name(struct channel *ch __attribute__((unused)))

/* The body also has `q`, a new durable queue, and runs once for each type that the macro names. */
#define CASE_ON_CLASSIC(suite, name) CASE_RUN_(suite, name, classic, CLASSIC) CASE_BODY_(suite, name)
#define CASE_ON_QUORUM(suite, name) CASE_RUN_(suite, name, quorum, QUORUM) CASE_BODY_(suite, name)
#define CASE_ON_STREAM(suite, name) CASE_RUN_(suite, name, stream, STREAM) CASE_BODY_(suite, name)
#define CASE_ON_CLASSIC_AND_QUORUM(suite, name) CASE_RUN_(suite, name, classic, CLASSIC) CASE_ON_QUORUM(suite, name)
#define CASE_ON_QUORUM_AND_STREAM(suite, name) CASE_RUN_(suite, name, quorum, QUORUM) CASE_ON_STREAM(suite, name)
#define CASE_ON_EVERY_TYPE(suite, name) CASE_RUN_(suite, name, classic, CLASSIC) CASE_ON_QUORUM_AND_STREAM(suite, name)

/* The body has `ch` and `type`, for a case that declares its own queues. */
#define CASE_FOR_CLASSIC_AND_QUORUM(suite, name)                                                                       \
    CASE_TYPED_RUN_(suite, name, classic, CLASSIC)                                                                     \
    CASE_TYPED_RUN_(suite, name, quorum, QUORUM) CASE_TYPED_BODY_(suite, name)

#define CASE_TYPED_BODY_(suite, name) static void suite##_##name(struct channel *ch, enum queue_type type)
#define CASE_TYPED_RUN_(suite, name, suffix, type)                                                                     \
    CASE_TYPED_BODY_(suite, name);                                                                                     \
    Test(suite, name##_on_##suffix, .init = case_begin, .fini = case_end)                                              \
    {                                                                                                                  \
        suite##_##name(channel_connect(), type);                                                                       \
    }
#define CASE_BODY_(suite, name)                                                                                        \
    static void suite##_##name(struct channel *ch __attribute__((unused)), const struct queue *q)
#define CASE_RUN_(suite, name, suffix, type)                                                                           \
    CASE_BODY_(suite, name);                                                                                           \
    Test(suite, name##_on_##suffix, .init = case_begin, .fini = case_end)                                              \
    {                                                                                                                  \
        struct channel *ch = channel_connect();                                                                        \
        suite##_##name(ch, queue_create(ch, type));                                                                    \
    }

void case_begin(void);
void case_begin_alone(void);
void case_end(void);
