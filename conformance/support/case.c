#include "support/case.h"

#include <unistd.h>

void case_begin(void)
{
    /* Reads have deadlines of their own, but rabbitmq-c would wait for ever to write to a broker that hangs. */
    alarm(4 * PATIENCE_SECONDS);
}

void case_end(void)
{
    connection_release_all();
    topology_delete_all();
    connection_release_all();
    scratch_release();
}
