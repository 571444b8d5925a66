/* The chain of back ends, its cache, the answers that a principal keeps, and the slowing of failed logins. */
#include "auth/auth_call.h"
#include "broker/auth/login_throttle.h"
#include "support/fixture.h"

/* Keeps its calls until the test answers them. */
static struct held_backend {
    struct auth_backend base;
    struct ring calls;
} first, second;

static struct auth_chain chain;

static void hold(struct auth_backend *base, struct auth_call *call)
{
    RING_PUSH(&CONTAINER_OF(base, struct held_backend, base)->calls, struct auth_call *) = call;
}

static void answer(struct held_backend *backend, enum verdict verdict, const char *tags)
{
    cr_assert(backend->calls.count > 0);
    struct auth_call *call = RING_AT(&backend->calls, struct auth_call *, 0);
    ring_pop(&backend->calls);
    if (call->is_login && verdict == VERDICT_ALLOWED)
        call->identity = (struct user_identity){bytes_copy(call->login.name), .tags = bytes_copy(bytes_of(tags))};
    auth_call_finish(call, verdict, "no");
    node_settle(&node);
}

static void begin(void)
{
    static const struct auth_backend_ops first_ops = {"first", .start = hold}, second_ops = {"second", .start = hold};
    fixture_begin();
    first = (struct held_backend){{&first_ops, .loop = &node.loop}, RING_OF(struct auth_call *)};
    second = (struct held_backend){{&second_ops, .loop = &node.loop}, RING_OF(struct auth_call *)};
    struct auth_source one = {.backend = &first.base}, two = {.backend = &second.base};
    chain = (struct auth_chain){{{one, one}, {two, two}}, .link_count = 2};
    auth_cache_init(&chain.cache, &node.loop, 5000, false);
    node.broker->options.auth = &chain;
}

static void end(void)
{
    auth_cache_clear(&chain.cache);
    ring_free(&first.calls);
    ring_free(&second.calls);
    fixture_end();
}

TestSuite(chain, .init = begin, .fini = end);

static struct authentication login;
static bool is_answered;

static void on_answered(struct task *task)
{
    is_answered = true;
}

static void log_in_from(struct bytes host, const char *name, const char *password)
{
    authentication_end(&login);
    is_answered = false;
    login.request.done.run = on_answered;
    struct credentials credentials = {.name = bytes_of(name), .password = bytes_of(password), .host = host};
    authenticate(node.broker, &credentials, &login);
    node_settle(&node);
}

static void log_in(const char *name, const char *password)
{
    log_in_from(BYTES("10.0.0.1"), name, password);
}

static void cache_first_link(void)
{
    chain.links[0].authn.cache = chain.links[0].authz.cache = &chain.cache;
    chain.link_count = 1;
}

Test(chain, a_refusal_or_a_failure_tries_the_next_link)
{
    log_in("ann", "secret");
    cr_assert_eq(second.calls.count, 0);
    answer(&first, VERDICT_FAILED, "");
    answer(&second, VERDICT_ALLOWED, "management");
    cr_assert(is_answered && login.principal->link == &chain.links[1]);
    assert_bytes(login.principal->tags, BYTES("management"));
    log_in("ann", "wrong");
    answer(&first, VERDICT_DENIED, "");
    answer(&second, VERDICT_DENIED, "");
    assert_error(&login.request.err, ERROR_DENIED, "user 'ann' - invalid credentials (first: no; second: no)");
}

Test(chain, an_overdue_link_holds_up_only_those_whom_the_others_refuse)
{
    log_in("ann", "secret");
    node_pass_time(&node, AUTH_OVERDUE_TIME);
    answer(&second, VERDICT_ALLOWED, "");
    cr_assert(is_answered && login.principal->link == &chain.links[1]);
    log_in("bob", "secret");
    answer(&second, VERDICT_DENIED, "");
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert_not(is_answered);
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert(is_answered && login.principal->link == &chain.links[0]);
}

Test(chain, both_back_ends_of_a_link_must_accept_and_give_their_tags)
{
    chain.links[0].authz = chain.links[1].authz;
    chain.link_count = 1;
    log_in("ann", "secret");
    answer(&first, VERDICT_ALLOWED, "a b");
    cr_assert(RING_AT(&second.calls, struct auth_call *, 0)->login.is_proven);
    answer(&second, VERDICT_ALLOWED, "b c");
    assert_bytes(login.principal->tags, BYTES("b c a"));
    log_in("ann", "secret");
    answer(&first, VERDICT_ALLOWED, "");
    answer(&second, VERDICT_DENIED, "");
    cr_assert(is_answered && !login.principal);
}

Test(chain, calls_whose_clients_have_left_still_count_towards_the_bound)
{
    chain.link_count = 1;
    for (unsigned i = 0; i <= AUTH_CALLS_MAX; i++)
        log_in_from((struct bytes){(uint8_t *)&i, sizeof i}, "ann", "secret");
    assert_contains(login.request.err.text, "too many calls are waiting for it");
    for (unsigned i = 0; i < AUTH_CALLS_MAX; i++)
        answer(&first, VERDICT_ALLOWED, "");
    cr_assert(first.calls.count == 0 && first.base.pending == 0 && !login.principal);
}

Test(chain, the_cache_keeps_a_login_for_its_password_and_its_time)
{
    cache_first_link();
    log_in("ann", "secret");
    answer(&first, VERDICT_ALLOWED, "tag");
    node_pass_time(&node, chain.cache.ttl - 1);
    log_in("ann", "secret");
    assert_bytes(login.principal->tags, BYTES("tag"));
    log_in("anns", "ecret");
    answer(&first, VERDICT_DENIED, "");
    node_pass_time(&node, 1);
    cr_assert_eq(chain.cache.size, 0);
    log_in("ann", "secret");
    answer(&first, VERDICT_DENIED, "");
    cr_assert(is_answered && !login.principal);
}

Test(chain, the_cache_keeps_refusals_if_it_is_told_to_and_failures_never)
{
    cache_first_link();
    chain.cache.keeps_refusals = true;
    log_in("ann", "secret");
    answer(&first, VERDICT_FAILED, "");
    log_in("ann", "secret");
    answer(&first, VERDICT_DENIED, "");
    log_in("ann", "secret");
    cr_assert(is_answered && !login.principal && first.calls.count == 0);
}

static enum verdict check(uint64_t session_began, uint64_t now)
{
    return decisions_check(login.principal->decisions, (struct access_question){ACCESS_TO_QUEUE, .name = BYTES("q")},
                           (struct decision_time){session_began, now});
}

Test(chain, a_grant_serves_the_sessions_that_were_open_and_outlasts_a_failure)
{
    log_in("ann", "secret");
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert(check(1, 2) == VERDICT_UNKNOWN && check(2, 2) == VERDICT_UNKNOWN && first.calls.count == 1);
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert(check(2, 3) == VERDICT_ALLOWED && check(3, 3) == VERDICT_UNKNOWN);
    answer(&first, VERDICT_FAILED, "");
    cr_assert(check(2, 3) == VERDICT_ALLOWED && check(3, 3) == VERDICT_DENIED && check(4, 4) == VERDICT_UNKNOWN);
    answer(&first, VERDICT_DENIED, "");
    cr_assert_eq(check(2, 4), VERDICT_DENIED);
}

Test(chain, after_repeated_failures_even_a_correct_password_waits_for_its_check)
{
    chain.link_count = 1;
    for (unsigned i = 0; i < 3; i++) {
        log_in("ann", "wrong");
        answer(&first, VERDICT_DENIED, "");
        cr_assert(is_answered);
    }
    log_in("ann", "left before its check");
    log_in("ann", "secret");
    node_pass_time(&node, 249);
    cr_assert_eq(first.calls.count, 0);
    node_pass_time(&node, 1);
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert(is_answered && login.principal && first.calls.count == 0);
    log_in_from(BYTES("10.0.0.2"), "ann", "secret");
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert(is_answered && login.principal);
}

Test(chain, leaving_during_a_check_counts_as_a_failure)
{
    chain.link_count = 1;
    for (unsigned i = 0; i < 10; i++)
        log_in("ann", "wrong");
    authentication_end(&login);
    cr_assert_eq(first.calls.count, 3);
    while (first.calls.count)
        answer(&first, VERDICT_DENIED, "");
}

Test(chain, refusals_of_many_names_slow_their_address_but_an_outage_does_not)
{
    chain.link_count = 1;
    for (unsigned i = 0; i < 150; i++) {
        char name[16];
        snprintf(name, sizeof name, "user%u", i);
        log_in(name, "secret");
        answer(&first, i < 100 ? VERDICT_FAILED : VERDICT_DENIED, "");
    }
    log_in("ann", "secret");
    cr_assert_eq(first.calls.count, 0);
    authentication_end(&login);
}

Test(chain, of_tokens_only_the_refusals_wait)
{
    chain.link_count = 1;
    for (unsigned i = 0; i < 4; i++) {
        log_in("ann", "eyJ.expired");
        answer(&first, VERDICT_DENIED, "");
        cr_assert_eq(is_answered, i < 3);
    }
    node_pass_time(&node, 250);
    cr_assert(is_answered);
    log_in("ann", "eyJ.valid");
    answer(&first, VERDICT_ALLOWED, "");
    cr_assert(is_answered && login.principal);
}

Test(login_throttle, an_address_that_tries_many_names_is_slowed_alone_up_to_a_bound_and_then_forgotten)
{
    struct login_throttle *throttle = NULL;
    for (unsigned i = 0; i < 100000; i++)
        login_throttle_note_failure(&throttle, THROTTLE_NAME_AND_HOST, BYTES("10.0.0.1"),
                                    (struct bytes){(uint8_t *)&i, sizeof i}, 1);
    cr_assert_eq(login_throttle_delay(throttle, BYTES("10.0.0.1"), BYTES("ann"), 1), 3000);
    cr_assert_eq(login_throttle_delay(throttle, BYTES("10.0.0.2"), BYTES("ann"), 1), 0);
    cr_assert_eq(login_throttle_delay(throttle, BYTES("10.0.0.1"), BYTES("ann"), 60001), 0);
    free(throttle);
}

Test(login_throttle, an_old_password_in_a_loop_and_occasional_failures_do_not_slow_a_busy_address)
{
    struct login_throttle *throttle = NULL;
    uint64_t now = 0;
    for (; now < 3600000; now += 1000) {
        login_throttle_note_failure(&throttle, THROTTLE_NAME_AND_HOST, BYTES("10.0.0.1"), BYTES("old"), now);
        if (now % 20000 == 0)
            login_throttle_note_failure(&throttle, THROTTLE_NAME_AND_HOST, BYTES("10.0.0.1"),
                                        (struct bytes){(uint8_t *)&now, sizeof now}, now);
    }
    cr_assert_gt(login_throttle_delay(throttle, BYTES("10.0.0.1"), BYTES("old"), now), 0);
    cr_assert_eq(login_throttle_delay(throttle, BYTES("10.0.0.1"), BYTES("ann"), now), 0);
    free(throttle);
}
