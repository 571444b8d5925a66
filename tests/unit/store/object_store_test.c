/* The retries and the limits of object_store.c, over a back end whose attempts the test ends. */
#include "store/object/object_store.h"

#include <criterion/criterion.h>

#include "core/base/logger.h"

static struct loop loop;
static struct object_store store;
static struct ring running;

static void start(struct object_store *unused, struct object_request *request)
{
    RING_PUSH(&running, struct object_request *) = request;
}

static void end_attempt(enum error_code code)
{
    struct object_request *request = RING_AT(&running, struct object_request *, 0);
    ring_pop(&running);
    object_request_finish(request, &(struct error){code, "the cause"});
    loop_run(&loop);
}

static void pass(uint64_t time)
{
    loop.now += time;
    loop_run(&loop);
}

static void set_up(void)
{
    static const struct object_store_ops ops = {.start = start};
    logger_set_level(LOGGER_NONE);
    running = RING_OF(struct object_request *);
    loop_init(&loop);
    object_store_init(&store, &ops, &loop);
}

static void tear_down(void)
{
    ring_free(&running);
    loop_free(&loop);
}

TestSuite(object_store, .init = set_up, .fini = tear_down);

static struct object_request *new_put(void)
{
    struct object_request *put = object_put(object_name_of("a/b"));
    object_put_prepend(put, BYTES("12345"));
    return put;
}

static struct object_request *new_get(void)
{
    return object_get(object_name_of("a/b"), 0, 1);
}

Test(object_store, the_pause_between_attempts_doubles_up_to_a_limit)
{
    static const uint64_t pauses[] = {100, 200, 400, 800, 1600, 3200, 5000, 5000};
    struct object_request *put = object_store_submit(&store, new_put(), NULL);
    for (size_t i = 0; i < LENGTH(pauses); i++) {
        end_attempt(ERROR_UNAVAILABLE);
        cr_assert(object_request_is_failing(put) && store.failing == 1 && store.put_size == 5);
        pass(pauses[i] - 1);
        cr_assert_eq(running.count, 0);
        pass(1);
        cr_assert_eq(running.count, 1);
    }
    cr_assert_str_eq(store.failure.text, "cannot write a/b in the object store: the cause");
    end_attempt(ERROR_NONE);
    cr_assert(put->is_done && !put->err.code && store.failing == 0 && store.put_size == 0);
    cr_assert(store.counts.failures == LENGTH(pauses) && store.counts.uploaded_size == 5);
    object_request_release(&put);
}

Test(object_store, a_missing_or_short_object_and_a_single_try_are_not_retried)
{
    static const enum error_code codes[] = {ERROR_NOT_FOUND, ERROR_INVALID, ERROR_UNAVAILABLE};
    for (size_t i = 0; i < LENGTH(codes); i++) {
        struct object_request *get = new_get();
        if (codes[i] == ERROR_UNAVAILABLE)
            object_store_try(&store, get, NULL);
        else
            object_store_submit(&store, get, NULL);
        end_attempt(codes[i]);
        cr_assert(get->is_done && get->err.code == codes[i] && store.failing == 0);
        object_request_release(&get);
    }
}

Test(object_store, reads_and_other_requests_have_separate_limits)
{
    struct object_request *requests[100];
    for (size_t i = 0; i < LENGTH(requests); i++)
        requests[i] = object_store_submit(&store, i < 50 ? new_put() : new_get(), NULL);
    cr_assert(store.others.running == 16 && store.reads.running == 32);
    while (running.count) {
        cr_assert_leq(running.count, 48);
        end_attempt(ERROR_NONE);
    }
    for (size_t i = 0; i < LENGTH(requests); i++) {
        cr_assert(requests[i]->is_done);
        object_request_release(&requests[i]);
    }
}

Test(object_store, a_released_request_makes_no_more_attempts)
{
    struct object_request *requests[20];
    for (size_t i = 0; i < LENGTH(requests); i++)
        requests[i] = object_store_submit(&store, new_put(), NULL);
    /* One now waits for its retry, sixteen are running, and three wait for their turn. */
    end_attempt(ERROR_UNAVAILABLE);
    for (size_t i = 0; i < LENGTH(requests); i++)
        object_request_release(&requests[i]);
    cr_assert_eq(store.put_size, 16 * 5);
    while (running.count)
        end_attempt(ERROR_UNAVAILABLE);
    pass(10000);
    cr_assert(store.counts.requests[OBJECT_PUT] == 17 && store.failing == 0 && store.put_size == 0);
}
