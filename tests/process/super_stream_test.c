/* Super streams by HTTP and leveretctl. */
#include <criterion/criterion.h>

#include "process/web.h"
#include "support/captured_log.h"

#define PUT "PUT stream/super-streams/%2F/"
#define DELETE "DELETE stream/super-streams/%2F/"

static struct program program;

static void set_up(void)
{
    program_init(&program);
    program_start(&program);
}

static void tear_down(void)
{
    program_free(&program);
}

TestSuite(super_streams, .init = set_up, .fini = tear_down);

static const char *run(int code, const char *line)
{
    return shell_expect(&program, code, line);
}

static void publish(const char *exchange, const char *key)
{
    assert_contains(web_expect(&program, 200, text_printf("POST exchanges/%%2F/%s/publish", exchange),
                               text_printf("{'properties': {}, 'routing_key': '%s', 'payload': 'x', "
                                           "'payload_encoding': 'string'}",
                                           key)),
                    "true");
}

Test(super_streams, the_api_creates_and_deletes_them)
{
    web_expect(&program, 204, PUT "s", "{'binding-keys': 'eu, us', 'arguments': {'max-length-bytes': 1000}}");
    cr_assert_str_eq(run(0, "ctl -s list_bindings source_name destination_name routing_key arguments | grep ^s"),
                     with_double_quotes("s\ts-eu\teu\t[{'x-stream-partition-order',0}]\n"
                                        "s\ts-us\tus\t[{'x-stream-partition-order',1}]\n"));
    cr_assert_str_eq(web_expect(&program, 200, "GET exchanges/%2F/s?columns=type,arguments", NULL),
                     "{'type':'direct','arguments':{'x-super-stream':true}}");
    cr_assert_str_eq(web_expect(&program, 200, "GET queues/%2F/s-us?columns=arguments", NULL),
                     "{'arguments':{'x-queue-type':'stream','x-queue-leader-locator':'balanced',"
                     "'x-max-length-bytes':1000}}");
    static const char *const refusals[][2] = {
        {"{'partitions': 1}", "already exists"},
        {"{}", "Must specify"},
        {"{'partitions': 1, 'binding-keys': 'a'}", "not both"},
        {"{'partitions': 0}", "greater than 0"},
        {"{'partitions': 1000000000000}", "at most 1000"},
        {"{'partitions': 'many'}", "partitions"},
        {"{'partitions': 1, 'routing': 'luck'}", "routing"},
        {"{'partitions': 1, 'arguments': {'max-age': []}}", "max-age"},
    };
    for (size_t i = 0; i < LENGTH(refusals); i++)
        assert_contains(web_expect(&program, 400, PUT "s", refusals[i][0]), "%s", refusals[i][1]);
    web_expect(&program, 204, DELETE "s", NULL);
    web_expect(&program, 404, DELETE "s", NULL);
    cr_assert_str_eq(run(0, "ctl -s list_queues"), "");
}

Test(super_streams, they_need_the_permissions_of_their_parts)
{
    static const char *const lacking[] = {"'^s$' '.*' '.*'", "'^s-' '.*' '.*'", "'.*' '^s-0$' '.*'", "'.*' '.*' '^s-'"};
    for (size_t i = 0; i < LENGTH(lacking); i++) {
        run(0, text_printf("ctl set_permissions guest %s", lacking[i]));
        web_expect(&program, 401, PUT "s", "{'partitions': 2}");
        run(0, "ctl add_super_stream s --partitions 2");
        web_expect(&program, 401, DELETE "s", NULL);
        run(0, "ctl set_permissions guest '^s' '^s-' '^s$'");
        web_expect(&program, 204, DELETE "s", NULL);
    }
}

Test(super_streams, one_that_hashes_comes_back_from_definitions)
{
    run(0, "ctl add_super_stream s --route-by-hash && ctl export_definitions saved.json && ctl delete_super_stream s");
    run(0, "ctl import_definitions saved.json");
    publish("s", "hello");
    publish("s", "abcd");
    publish("s", "abcd");
    cr_assert_str_eq(run(0, "ctl -s list_queues"), "s-0\t1\ns-1\t0\ns-2\t2\n");
}

Test(super_streams, leveretctl_takes_the_usual_options)
{
    cr_assert_str_eq(run(0, "ctl add_super_stream s --binding-keys a --max-length-bytes 20gb --max-age P1MT10M30S "
                            "--stream-max-segment-size-bytes 5mb --leader-locator client-local "
                            "--initial-cluster-size 1"),
                     "Adding a super stream...\nSuper stream s has been created\n");
    cr_assert_str_eq(web_expect(&program, 200, "GET queues/%2F/s-a?columns=arguments", NULL),
                     "{'arguments':{'x-queue-type':'stream','x-max-length-bytes':20000000000,"
                     "'x-stream-max-segment-size-bytes':5000000,'x-queue-leader-locator':'client-local',"
                     "'x-initial-cluster-size':1,'x-max-age':'2592630s'}}");
    assert_contains(run(70, "ctl add_super_stream s"), "already exists");
    static const char *const wrong[] = {"--max-age 7D",  "--max-age P1H",          "--max-age PT",
                                        "--max-age P1S", "--max-length-bytes big", "--partitions 2 --binding-keys a"};
    for (size_t i = 0; i < LENGTH(wrong); i++)
        run(64, text_printf("ctl add_super_stream t %s", wrong[i]));
    assert_contains(run(0, "ctl delete_super_stream s"), "Super stream s has been deleted\n");
    assert_contains(run(70, "ctl delete_super_stream s"), "'s' does not exist");
}
