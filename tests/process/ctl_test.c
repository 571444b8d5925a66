/* The command lines of leveretctl and of the broker: their output and exit codes. */
#include <criterion/criterion.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>

#include "process/peer.h"
#include "process/web.h"
#include "support/captured_log.h"

static struct program program;

static void set_up(void)
{
    program_init(&program);
}

static void tear_down(void)
{
    program_free(&program);
}

TestSuite(ctl, .init = set_up, .fini = tear_down);

static const char *run(int code, const char *line)
{
    return shell_expect(&program, code, line);
}

Test(ctl, users_are_managed_with_the_usual_output)
{
    program_start(&program);
    assert_contains(run(0, "echo secret | ctl add_user ann"), "Adding user \"ann\" ...\nDone.");
    assert_contains(run(70, "ctl add_user ann other"), "already exists");
    cr_assert_str_eq(run(0, "ctl -q authenticate_user ann secret"), "Success\n");
    run(0, "ctl change_password ann -- -new && ctl set_user_tags ann a b && ctl authenticate_user -- ann -new");
    cr_assert_str_eq(run(0, "ctl list_users"), "Listing users ...\nuser\ttags\nann\t[a, b]\nguest\t[administrator]\n");
    cr_assert_str_eq(
        run(0, "ctl list_users --formatter=json"),
        with_double_quotes("[\n{'user':'ann','tags':['a','b']}\n,{'user':'guest','tags':['administrator']}\n]\n"));
    run(65, "ctl clear_password ann && ctl authenticate_user ann ''");
    run(0, "ctl add_user bob \"$(ctl hash_password x)\" --pre-hashed-password && ctl authenticate_user bob x");
    run(0, "ctl delete_user ann && ctl delete_user ann");
    assert_contains(run(67, "ctl change_password ann x"), "User 'ann' does not exist");
}

Test(ctl, the_timeout_holds_for_a_request_with_a_body)
{
    program_start(&program);
    program_signal(&program, SIGSTOP);
    time_t start = time(NULL);
    assert_contains(run(75, "ctl --timeout 1 add_user ann secret"), "has not answered in 1 seconds");
    cr_assert_lt(time(NULL) - start, 6);
    program_signal(&program, SIGCONT);
}

Test(ctl, what_is_set_in_a_vhost_is_listed_and_cleared)
{
    static const char *const cases[][4] = {
        {"set_permissions guest c w r", "list_permissions", "guest\tc\tw\tr\n", "clear_permissions guest"},
        {"set_topic_permissions guest x w r", "list_topic_permissions", "guest\tx\tw\tr\n",
         "clear_topic_permissions guest x"},
        {"set_policy p ^q '{\"expires\": 9}' --priority -1 --apply-to queues", "list_policies",
         "a/b\tp\t^q\tqueues\t{\"expires\":9}\t-1\n", "clear_policy p"},
        {"set_operator_policy p ^q '{\"expires\": 9}'", "list_operator_policies",
         "a/b\tp\t^q\tall\t{\"expires\":9}\t0\n", "clear_operator_policy p"},
        {"set_vhost_limits '{\"max-queues\": 1}'", "list_vhost_limits", "{\"max-queues\":1}\n\n", "clear_vhost_limits"},
        {"set_user_limits guest '{\"max-channels\": 1}'", "list_user_limits", "{\"max-channels\":1}\n\n",
         "clear_user_limits guest all"},
        {"set_parameter other s '[1]'", "list_parameters", "other\ts\t[1]\n", "clear_parameter other s"},
        {"set_global_parameter g '\"v\"'", "list_global_parameters", "g\t\"v\"\n", "clear_global_parameter g"},
    };
    program_start(&program);
    run(0, "ctl add_vhost a/b --default-queue-type quorum && ctl update_vhost_metadata a/b --description \"$(printf "
           "'x\\ty')\"");
    cr_assert_str_eq(run(0, "ctl -s trace_on -p a/b; ctl -s list_vhosts description,default_queue_type tracing"),
                     "\tclassic\tfalse\nx\\ty\tquorum\ttrue\n");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *line = text_printf("c() { ctl -s -p a/b \"$@\"; }; c %s && c %s && c %s && c %s", cases[i][0],
                                       cases[i][1], cases[i][3], cases[i][1]);
        cr_assert_str_eq(run(0, line), cases[i][2], "%s", line);
    }
    assert_contains(run(69, "ctl set_permissions -p none guest . . ."), "Virtual host 'none' does not exist");
    assert_contains(run(69, "ctl set_policy p . '{\"max-lenght\": 1}'"), "'max-lenght' is not a recognised");
    run(65, "ctl delete_vhost a/b && ctl delete_vhost a/b");
}

Test(ctl, queues_and_clients_are_listed_and_ended)
{
    program_start(&program);
    struct peer peer;
    peer_open(&peer, &program);
    peer_declare(&peer, "q", QUEUE_CLASSIC);
    peer_declare(&peer, "idle", QUEUE_QUORUM);
    peer_consume(&peer, "idle", QUEUE_QUORUM, 7);
    peer_publish(&peer, "q", 1);
    cr_assert(peer_next(&peer).is_confirm);
    cr_assert_str_eq(run(0, "ctl -q list_queues name type messages consumers arguments"),
                     "name\ttype\tmessages\tconsumers\targuments\nidle\tquorum\t0\t1\t[{\"x-queue-type\",\"quorum\"}]\n"
                     "q\tclassic\t1\t0\t[{\"x-queue-type\",\"classic\"}]\n");
    cr_assert_str_eq(
        run(0, "ctl -s list_consumers queue_name prefetch_count; ctl -s list_channels confirm consumer_count"),
        "idle\t7\ntrue\t1\n");
    assert_contains(run(0, "ctl -s list_bindings"), "\texchange\tq\tqueue\tq\t[]\n");
    assert_contains(run(0, "ctl status"), "\nConnection count: 1\nQueue count: 2\n");
    assert_contains(run(64, "ctl delete_queue q --if-empty"), "not empty");
    cr_assert_str_eq(run(0, "ctl -q delete_queue q"), "Queue was successfully deleted with 1 ready messages\n");
    run(65, "ctl purge_queue idle && ctl purge_queue q");
    run(0, "ctl close_connection \"$(ctl -s list_connections pid)\" enough");
    cr_assert_eq(peer_await_close(&peer), 320);
    peer_open(&peer, &program);
    cr_assert_str_eq(run(0, "ctl -q close_all_connections enough"), "Closed 1 connections\n");
    cr_assert_eq(peer_await_close(&peer), 320);
}

Test(ctl, a_command_for_another_node_does_nothing)
{
    program_configure(&program, "cluster.node_name = one@here");
    program_start(&program);
    assert_contains(run(69, "ctl -n two@here add_vhost v"), "cannot reach the node two@here");
    assert_contains(run(69, "ctl --node=one@elsewhere stop"), "it is not in this cluster");
    run(69, "ctl -n two drain");
    cr_assert_str_eq(run(0, "ctl -n one@here -s list_vhosts && ctl -n one -s list_vhosts"), "/\n/\n");
}

Test(ctl, a_long_password_is_read_whole)
{
    program_start(&program);
    run(0, "p=$(printf %02000d 1); echo $p | ctl add_user ann && ctl authenticate_user ann $p");
}

Test(ctl, definitions_are_read_from_standard_input_as_it_was_given)
{
    program_start(&program);
    write_file(&program, "input", "taken by the shell\n{\"vhosts\": [{\"name\": \"v\"}]}");
    assert_contains(run(0, "{ read -r line; ctl import_definitions; } <input && ctl -s list_vhosts"), "\nv\n");
}

Test(ctl, output_that_was_lost_is_a_failure)
{
    program_start(&program);
    /* The line is one byte more than stdio's buffer, so the write that fails leaves nothing to flush. */
    run(0, "ctl set_global_parameter g \\\"$(printf %04092d 0)\\\"");
    assert_contains(run(74, "ctl -s list_global_parameters >/dev/full"), "cannot write the output");
}

Test(ctl, a_command_that_is_suspended_goes_on_afterwards)
{
    program_start(&program);
    run(0, text_printf("await() { while grep -q \"^State:.[^$2Z]\" /proc/$1/status; do :; done; }; "
                       "broker=%d; kill -STOP $broker; await $broker T; '%s' --data-dir '%s' list_users & "
                       "await $! S; kill -STOP $!; await $! T; kill -CONT $! $broker; wait $!",
                       program.pid, LEVERETCTL_PROGRAM, program.data_directory));
}

Test(ctl, a_limit_on_the_size_of_files_is_named)
{
    assert_contains(run(1, "ulimit -f 1; leveret --config leveret.conf"), "File too large");
}

Test(ctl, a_wrong_command_line_needs_no_broker)
{
    assert_contains(run(64, "ctl dance"), "Command 'dance' not found");
    assert_contains(run(64, "ctl add_user"), "not enough arguments");
    assert_contains(run(64, "ctl list_users --priority 1"), "--priority");
    assert_contains(run(64, "ctl list_queues colour"), "colour are not supported");
    assert_contains(run(0, "ctl list_queues --help"), "Columns: name messages\n");
    assert_contains(run(69, "ctl ping"), "cannot reach a broker");
}

Test(ctl, the_socket_is_private_however_long_its_path)
{
    program.data_directory = program_path(&program, text_printf("%0200d", 0));
    program_start(&program);
    program_kill(&program);
    program_start(&program);
    const char *path = text_printf("%s/control.sock", program.data_directory);
    struct stat status;
    cr_assert(stat(path, &status) == 0 && status.st_mode == (S_IFSOCK | 0600));
    run(0, "ctl await_startup && ctl check_running && ctl check_port_connectivity && ctl stop");
    program_await_exit(&program);
    cr_assert_neq(stat(path, &status), 0);
}

Test(ctl, settings_come_from_conf_d_and_the_environment_too)
{
    cr_assert_eq(mkdir(program_path(&program, "conf.d"), 0700), 0);
    program_configure(&program, "default_vhost = first\ndefault_pass = overruled");
    write_file(&program, "conf.d/20-b.conf", "default_vhost = $(STAGE)-last\n");
    write_file(&program, "conf.d/10-a.conf", "default_vhost = second\ndefault_user = ann\n");
    write_file(&program, "conf.d/30-c.conf.bak", "not read\n");
    assert_contains(run(1, "leveret --check-config --config leveret.conf"),
                    "20-b.conf:1: default_vhost: the environment has no variable STAGE");
    setenv("STAGE", "test", true);
    setenv("RABBITMQ_DEFAULT_PASS", "a # b", true);
    cr_assert_str_eq(run(0, "leveret --check-config --config leveret.conf && test ! -e data"),
                     "The configuration is valid.\n");
    program_start(&program);
    cr_assert_str_eq(WEB(&program, "GET /api/vhosts?columns=name", NULL, "ann:a # b").text, "[{'name':'test-last'}]");
    program_configure(&program, "load_definitions = %s", write_file(&program, "d.json", "{"));
    assert_contains(run(1, "leveret --check-config --config leveret.conf"), "d.json: not JSON");
    program_configure(&program, "cluster.peers.1 = localhost:1");
    assert_contains(run(1, "leveret --check-config --config leveret.conf"), "needs cluster.secret_file");
    program_configure(&program, "cluster.secret_file = missing");
    assert_contains(run(1, "leveret --check-config --config leveret.conf"), "cluster.secret_file: missing: No such");
    program_configure(&program, "cluster.secret_file = %s",
                      write_file(&program, "secret", "0123456789abcdef0123456789"));
    cr_assert_eq(chmod(program_path(&program, "secret"), 0600), 0);
    program_configure(&program, "management.listener.ssl = true");
    assert_contains(run(1, "leveret --check-config --config leveret.conf"), "needs management.ssl.certfile");
}
