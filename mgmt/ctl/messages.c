/* The commands on a queue's messages. */
#include "mgmt/ctl/ctl.h"

static const json_t *send_command(struct invocation *run)
{
    print_banner(run, run->command->banner);
    return request(run, run->command->request, NULL, run->command->body).body;
}

void run_peek(struct invocation *run)
{
    print_rows(run, send_command(run));
}

void run_redrive(struct invocation *run)
{
    /* A long redrive is silent until its end, and hanging up would stop it. */
    if (!run->options[OPTION_TIMEOUT])
        run->timeout = 0;
    const json_t *answer = send_command(run);
    if (run->json)
        print_json(answer);
    else
        printf("Moved %" JSON_INTEGER_FORMAT " messages\n", json_integer_value(json_object_get(answer, "moved")));
}
