#include "broker/ops/redeclaration.h"

#include "broker/model/state.h"
#include "broker/topology/topology.h"

enum { RETRY_DELAY = 10 /* Milliseconds. */ };

struct redeclaration {
    struct request catch_up;
    struct timer retry;
    struct broker *broker;
    struct list in_broker;
    struct request_slot caller;
    uint64_t client_id, queue_id, deadline;
    struct queue_spec spec;
};

static void destroy(struct redeclaration *job)
{
    request_cancel(&job->catch_up);
    timer_cancel(job->broker->loop, &job->retry);
    request_slot_take(&job->caller);
    list_remove(&job->in_broker);
    bytes_free(job->spec.name);
    bytes_free(job->spec.arguments);
    free(job);
}

static void on_cancelled(struct request_slot *caller)
{
    destroy(CONTAINER_OF(caller, struct redeclaration, caller));
}

static void declare_anew(struct redeclaration *job)
{
    struct broker *broker = job->broker;
    struct request *request = request_slot_take(&job->caller);
    struct client *client = HASH_FIND(&broker->clients, hash_key_u64(&job->client_id), struct client, by_id);
    struct name name;
    if (!client)
        error_format(&request->err, ERROR_FORCED_CLOSE, "the client has been logged out");
    if (!client || !broker_declare_queue(client, job->spec, &name, request))
        request_complete(request, broker->loop);
    destroy(job);
}

static void on_caught_up(struct task *task)
{
    struct redeclaration *job = CONTAINER_OF(task, struct redeclaration, catch_up.done);
    struct broker *broker = job->broker;
    const struct declared_queue *queue = declared_queue_by_id(broker, job->queue_id);
    if (!queue) {
        declare_anew(job);
        return;
    }
    bool is_being_deleted =
        job->catch_up.err.code == ERROR_NOT_FOUND && mesh_is_up(&broker->cluster.mesh, queue->leader);
    if (is_being_deleted && broker->loop->now < job->deadline) {
        timer_set(broker->loop, &job->retry, RETRY_DELAY);
        return;
    }
    request_slot_complete(&job->caller, broker->loop, &job->catch_up.err);
    destroy(job);
}

static void ask(struct timer *timer)
{
    struct redeclaration *job = CONTAINER_OF(timer, struct redeclaration, retry);
    struct declared_queue *queue = declared_queue_by_id(job->broker, job->queue_id);
    if (!queue) {
        declare_anew(job);
        return;
    }
    job->catch_up = (struct request){.done.run = on_caught_up};
    queue_catch_up(queue->handle, &job->catch_up);
}

void redeclaration_start(struct client *client, struct declared_queue *queue, const struct queue_spec *spec,
                         struct request *request)
{
    struct redeclaration *job = xmalloc(sizeof *job);
    *job = (struct redeclaration){
        .retry.fire = ask,
        .caller.cancelled = on_cancelled,
        .broker = client->broker,
        .client_id = client->id,
        .queue_id = queue->identity.id,
        .deadline = client->broker->loop->now + 2 * (uint64_t)TOPOLOGY_TIMEOUT,
        .spec = *spec,
    };
    job->spec.name = bytes_copy(spec->name);
    job->spec.arguments = bytes_copy(spec->arguments);
    request_slot_put(&job->caller, request);
    list_add(&client->broker->redeclarations, &job->in_broker);
    ask(&job->retry);
}

void redeclarations_free(struct broker *broker)
{
    LIST_EACH (job, &broker->redeclarations, struct redeclaration, in_broker)
        destroy(job);
}
