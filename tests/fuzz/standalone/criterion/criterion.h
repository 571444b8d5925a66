/* criterion.h: stands in for Criterion under libFuzzer, where tests/support runs outside any test. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define cr_assert_fail(...)                                                                                            \
    (fprintf(stderr, "%s:%d: failed: ", __FILE__, __LINE__), fprintf(stderr, " " __VA_ARGS__), fputc('\n', stderr),    \
     abort())
#define cr_assert(condition, ...) ((condition) ? (void)0 : cr_assert_fail(__VA_ARGS__))
#define cr_assert_not_null(pointer, ...) cr_assert((pointer) != NULL, __VA_ARGS__)
#define cr_assert_eq(left, right, ...) cr_assert((left) == (right), __VA_ARGS__)
#define cr_assert_gt(left, right, ...) cr_assert((left) > (right), __VA_ARGS__)
