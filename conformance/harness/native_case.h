/* native_case.h: cases for the native stream protocol, on the port that the environment names.
 * Failure: without the port, a case is skipped. */
#pragma once

#include "harness/case.h"
#include "support/native_stream.h"

/* The body has `ch` as in CASE, `n`, an open native connection, and `s`, a new stream. */
#define NATIVE_CASE(suite, name) NATIVE_CASE_WITH_(suite, name, case_begin)
#define NATIVE_CASE_ALONE(suite, name) NATIVE_CASE_WITH_(suite, name, case_begin_alone)

#define NATIVE_CASE_WITH_(suite, name, begin)                                                                          \
    static void suite##_##name(struct channel *ch, struct native *n, const struct queue *s);                           \
    Test(suite, name, .init = (begin), .fini = case_end)                                                               \
    {                                                                                                                  \
        if (!environment_get("CONFORMANCE_STREAM_PORT", NULL))                                                         \
            cr_skip_test("CONFORMANCE_STREAM_PORT is not set");                                                        \
        struct native *n = native_open();                                                                              \
        suite##_##name(channel_connect(), n, stream_create(n, ""));                                                    \
    }                                                                                                                  \
    static void suite##_##name(struct channel *ch __attribute__((unused)), struct native *n __attribute__((unused)),   \
                               const struct queue *s __attribute__((unused)))

#define CHECK_OK(code) CHECK_EQUAL(code, CODE_OK)
