/* Definitions: imported whole or not at all, with what is left out reported, and exported as they were. */
#include <criterion/criterion.h>
#include <sys/stat.h>

#include "process/web.h"
#include "support/captured_log.h"

static const char everything[] =
    "{'users': [{'name': 'ann', 'password': 'secret', 'tags': 'administrator', 'limits': {'max-channels': 4}}],"
    " 'vhosts': [{'name': 'v', 'metadata': {'description': 'd', 'default_queue_type': 'quorum'}}],"
    " 'permissions': [{'user': 'ann', 'vhost': 'v', 'configure': '.*', 'write': '.*', 'read': '.*'}],"
    " 'topic_permissions': [{'user': 'ann', 'vhost': 'v', 'exchange': 'x', 'write': '^a', 'read': ''}],"
    " 'global_parameters': [{'name': 'cluster_name', 'value': 'warren'}, {'name': 'g', 'value': [0.1]}],"
    " 'parameters': [{'vhost': 'v', 'component': 'shovel', 'name': 's', 'value': {'src-queue': 'q'}},"
    "                {'vhost': 'v', 'component': 'vhost-limits', 'name': 'limits', 'value': {'max-queues': 2}},"
    "                {'vhost': 'v', 'component': 'operator_policy', 'name': 'o',"
    "                 'value': {'pattern': 'q', 'definition': {'max-length': 5}}}],"
    " 'policies': [{'vhost': 'v', 'name': 'p', 'pattern': 'q', 'definition': {'message-ttl': 60000}}],"
    " 'bindings': [{'vhost': 'v', 'source': 'x', 'destination': 'q', 'destination_type': 'queue', 'routing_key': 'a'},"
    "              {'vhost': 'v', 'source': 'amq.topic', 'destination': 'x', 'destination_type': 'exchange'}],"
    " 'queues': [{'vhost': 'v', 'name': 'q'}],"
    " 'exchanges': [{'vhost': 'v', 'name': 'x', 'type': 'topic'}]}";

static struct program program;

static void set_up(void)
{
    program_init(&program);
}

static void tear_down(void)
{
    program_free(&program);
}

TestSuite(definitions, .init = set_up, .fini = tear_down);

static const char *expect(int status, const char *line, const char *body)
{
    return web_expect(&program, status, line, body);
}

static const char *exported(void)
{
    return shell_expect(&program, 0, "ctl export_definitions -");
}

Test(definitions, they_load_at_the_start_in_place_of_the_default_user)
{
    cr_assert_eq(mkdir(program_path(&program, "definitions"), 0700), 0);
    write_file(&program, "definitions/1.json", with_double_quotes(everything));
    write_file(&program, "definitions/2.json", with_double_quotes("{'queues': [{'vhost': 'v', 'name': 'later'}]}"));
    write_file(&program, "definitions/notes.txt", "no JSON");
    program_configure(&program, "load_definitions = %s", program_path(&program, "definitions"));
    for (int start = 0; start < 2; start++) {
        program_start(&program);
        expect(401, "GET whoami", NULL);
        cr_assert_str_eq(
            WEB(&program, "GET /api/queues?columns=name,type,effective_policy_definition", NULL, "ann:secret").text,
            "[{'name':'later','type':'quorum','effective_policy_definition':{}},"
            "{'name':'q','type':'quorum','effective_policy_definition':{'message-ttl':60000,'max-length':5}}]");
        program_stop(&program);
    }
}

Test(definitions, a_bad_file_stops_the_start)
{
    program_configure(&program, "load_definitions = %s",
                      write_file(&program, "d.json", "{\"queues\": [{\"name\": \"q\"}]}"));
    assert_contains(program_start_refused(&program), "d.json: queues[0] 'q': 'vhost' must be given");
}

Test(definitions, an_export_survives_a_crash_and_rebuilds_another_broker)
{
    program_start(&program);
    assert_contains(expect(200, "POST definitions", everything), "parameters[0] 's' is stored but inactive");
    const char *before = exported();
    assert_contains(before, "\"source\":\"x\",\"destination_type\":\"queue\",\"destination\":\"q\"");
    assert_contains(before, "{\"user\":\"guest\",\"vhost\":\"v\",\"configure\":\".*\"");
    program_kill(&program);
    program_start(&program);
    cr_assert_str_eq(exported(), before);

    program_stop(&program);
    program.data_directory = program_path(&program, "other");
    program_start(&program);
    write_file(&program, "export.json", before);
    assert_contains(shell_expect(&program, 0, "ctl import_definitions export.json"), "Warning: parameters[");
    cr_assert_str_eq(exported(), before);
}

Test(definitions, one_bad_entry_is_named_and_nothing_is_applied)
{
    static const char *const cases[][2] = {
        {"'permissions': [{'user': 'nobody', 'vhost': 'n', 'configure': '', 'write': '', 'read': ''}]",
         "permissions[0] 'nobody': user 'nobody' does not exist"},
        {"'users': [{'name': 'u', 'password_hash': 'AAAA', 'hashing_algorithm': 'rot13'}]",
         "users[0] 'u': unknown hashing"},
        {"'queues': [{'vhost': 'n', 'name': 'q', 'arguments': {'x-expires': 0}}]",
         "queues[0] 'q': invalid arg 'x-expires'"},
        {"'queues': [{'vhost': 'n', 'name': 'a'}, {'vhost': 'n', 'name': 'b'}]",
         "queues[1] 'b': cannot declare queue 'b'"},
        {"'queues': [{'vhost': 'other', 'name': 'q'}]", "vhost 'other' does not exist"},
        {"'queues': [7]", "queues[0]: expected a JSON object"},
        {"'queues': {}", "'queues' must be an array"},
        {"'exchanges': [{'vhost': 'n', 'name': 'x', 'type': 'x-unknown'}]", "exchanges[0] 'x': "},
        {"'policies': [{'vhost': 'n', 'name': 'p', 'pattern': '(', 'definition': {'expires': 1}}]",
         "policies[0] 'p': "},
        {"'bindings': [{'vhost': 'n', 'source': 'amq.direct', 'destination': 'q', 'destination_type': 'queue'}]",
         "bindings[0] 'q': no queue 'q' in vhost 'n'"},
    };
    program_start(&program);
    const char *before = exported();
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *body = text_printf("{'vhosts': [{'name': 'n', 'limits': {'max-queues': 1}}], %s}", cases[i][0]);
        assert_contains(expect(400, "POST definitions", body), "%s", cases[i][1]);
    }
    cr_assert_str_eq(exported(), before);
}

Test(definitions, what_is_left_out_is_reported)
{
    program_start(&program);
    expect(201, "PUT exchanges/%2F/x", "{'type': 'topic'}");
    const char *text =
        expect(200, "POST definitions/%2F",
               "{'users': [{'name': 'u'}], 'queus': [{'name': 'typo'}],"
               " 'policies': [{'name': 'mixed', 'pattern': '', 'definition': {'ha-mode': 'all', 'max-length': 1}},"
               "              {'name': 'mirror', 'pattern': '', 'definition': {'ha-mode': 'all'}}],"
               " 'exchanges': [{'name': 'x', 'type': 'fanout'}], 'queues': [{'name': 'amq.gen-1'}, {'name': 'q'}],"
               " 'bindings': [{'source': 'x', 'destination': 'amq.gen-1', 'destination_type': 'queue'}]}");
    assert_contains(text, "'users' is no part of a vhost");
    assert_contains(text, "'queus' is no known section");
    assert_contains(text, "policies[0] 'mixed': 'ha-mode' has no effect");
    assert_contains(text, "policies[1] 'mirror' is left out");
    assert_contains(text, "exchanges[0] 'x' is left out: inequivalent arg 'type'");
    assert_contains(text, "queues[0] 'amq.gen-1' is left out");
    assert_contains(text, "bindings[0] 'amq.gen-1' is left out");
    cr_assert_str_eq(expect(200, "GET policies?columns=definition", NULL), "[{'definition':{'max-length':1}}]");
    cr_assert_str_eq(expect(200, "GET queues?columns=name", NULL), "[{'name':'q'}]");
}

Test(definitions, a_form_can_carry_the_file)
{
    program_start(&program);
    const char *form = "--b\r\nContent-Disposition: form-data; name='other'\r\n\r\n1\r\n"
                       "--b\r\nContent-Disposition: form-data; name='file'; filename='d.json'\r\n\r\n"
                       "{'vhosts': [{'name': 'v'}]}\r\n--b--\r\n";
    cr_assert_eq(WEB(&program, "POST /api/definitions", form, .content_type = "multipart/form-data; boundary=b").status,
                 204);
    expect(200, "GET vhosts/v", NULL);
}
