#include "broker/session/procedure.h"

static void proceed(struct task *task)
{
    struct procedure *procedure = CONTAINER_OF(task, struct procedure, query.request.done);
    struct request *request = procedure_request(procedure);
    while (!request_failed(request) && *procedure->next) {
        procedure_step *const *step = procedure->next++;
        bool is_started = (*step)(procedure);
        if (!is_started && request->err.code == ERROR_PENDING) {
            procedure->next = step;
            request->err.code = ERROR_NONE;
            client_await_access(procedure_client(procedure), task);
        }
        if (request_is_pending(request))
            return;
        /* A step may have used the error for a check whose failure it could do without. */
        if (is_started)
            request->err.code = ERROR_NONE;
    }
    struct error err = request->err;
    request->err.code = ERROR_NONE;
    procedure->finish(procedure, &err);
}

void *procedure_create(struct connection *connection, size_t size, struct bytes command,
                       void (*finish)(struct procedure *procedure, const struct error *err))
{
    assert(!connection->procedure);
    struct procedure *procedure = connection->procedure = xcalloc(1, size + command.size);
    uint8_t *copy = (uint8_t *)procedure + size;
    put_bytes(copy, command);
    *procedure = (struct procedure){
        .query.request.done.run = proceed, .connection = connection, .finish = finish, .command = {copy, command.size}};
    connection_pause(connection, PAUSE_FOR_PROCEDURE);
    return procedure;
}

void procedure_restart(struct procedure *procedure, procedure_step *const *steps)
{
    procedure->next = steps;
    request_complete(procedure_request(procedure), procedure->connection->loop);
}

void procedure_end(struct connection *connection)
{
    if (!connection->procedure)
        return;
    query_reset(&connection->procedure->query);
    free(connection->procedure);
    connection->procedure = NULL;
    connection_resume(connection, PAUSE_FOR_PROCEDURE);
}
