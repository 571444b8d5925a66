#include "queues/engine/log_query.h"

struct log_queries {
    struct log_query run;
    struct list queries;
    uint64_t last_number;
    struct request commit;
    uint64_t number;                   /* Of the first query; zero if there is none. */
    const struct log_query_type *type; /* NULL until that query has begun. */
};

static const struct log_query_type *type_of(const struct query *query)
{
    if (query->kind == QUERY_PEEK || query->kind == QUERY_SEARCH)
        return &peek_type;
    return query->kind == QUERY_REMOVE ? &removal_type : &census_type;
}

static void await_commit(struct log_queries *all, const struct query *query)
{
    struct engine *engine = all->run.engine;
    all->number = query->request.awaited;
    if (!engine->serving) {
        loop_defer(all->run.job.loop, &all->commit.done);
        return;
    }
    backlog_log_unlogged(&engine->backlog);
    backlog_log_settled(&engine->backlog);
    appender_await_request(engine->appender, &all->commit);
}

static void begin(struct log_queries *all)
{
    struct log_query *run = &all->run;
    all->type = type_of(run->query);
    run->source = message_source_open(run->engine->appender->replica.log, &run->job.task);
    run->state = all->type->state_size ? xcalloc(1, all->type->state_size) : NULL;
    if (all->type->begin)
        all->type->begin(run);
}

static void end(struct log_queries *all)
{
    struct log_query *run = &all->run;
    if (all->type && all->type->end)
        all->type->end(run);
    free(run->state);
    run->state = NULL;
    all->type = NULL;
    all->number = 0;
    message_source_close(&run->source);
    task_cancel(&run->job.task);
}

static void complete(struct log_queries *all, enum log_read result)
{
    struct engine *engine = all->run.engine;
    struct request *request = &all->run.query->request;
    if (result == LOG_READ_DAMAGED)
        queue_describe_fault(&engine->queue, all->run.source->reader->fault, &request->err);
    if (!all->type->changes_queue || request_failed(request)) {
        request_complete(request, all->run.job.loop);
        return;
    }
    list_remove(&request->done.link);
    backlog_log_settled(&engine->backlog);
    appender_await_request(engine->appender, request);
}

static enum job_status take_step(struct job *job)
{
    struct log_queries *all = CONTAINER_OF(job, struct log_queries, run.job);
    struct query *query = all->run.query = LIST_FIRST(&all->queries, struct query, request.done.link);
    if (query && query->request.awaited == all->number) {
        if (!all->type)
            begin(all);
        enum log_read result = all->type->step(&all->run);
        if (result == LOG_READ_FOUND || result == LOG_READ_WAIT)
            return result == LOG_READ_FOUND ? JOB_AGAIN : JOB_WAIT;
        complete(all, result);
    }
    end(all);
    if ((query = LIST_FIRST(&all->queries, struct query, request.done.link)))
        await_commit(all, query);
    return JOB_WAIT;
}

static void on_commit(struct task *task)
{
    job_run(&CONTAINER_OF(task, struct log_queries, commit.done)->run.job);
}

void log_query_start(struct engine *engine, struct query *query)
{
    static const struct job_type type = {take_step, 1, NULL};
    if (!engine->log_queries) {
        engine->log_queries = xmalloc(sizeof *engine->log_queries);
        *engine->log_queries = (struct log_queries){.run = {engine, .job = job_of(engine->queue.host->loop, &type)},
                                                    .commit.done.run = on_commit};
        list_init(&engine->log_queries->queries);
    }
    struct log_queries *all = engine->log_queries;
    query->request.awaited = ++all->last_number;
    list_add(&all->queries, &query->request.done.link);
    if (all->number == 0)
        await_commit(all, query);
}

void log_queries_close(struct engine *engine)
{
    struct log_queries *all = engine->log_queries;
    if (!all)
        return;
    queue_fail_requests(&engine->queue, &all->queries);
    request_cancel(&all->commit);
    end(all);
    census_forget(engine);
    free(all);
    engine->log_queries = NULL;
}
