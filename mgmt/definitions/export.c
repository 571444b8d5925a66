/* Writes definitions, section by section and row by row. */
#include "broker/model/parameter.h"
#include "mgmt/http/routes.h"

/* Each section refers only to those before it. */
static const struct {
    const char *name;
    const struct collection *rows;
    bool in_vhost;
} sections[] = {
    {"users", &user_rows, false},
    {"vhosts", &vhost_definition_rows, false},
    {"permissions", &permission_rows, false},
    {"topic_permissions", &topic_permission_rows, false},
    {"global_parameters", &global_parameter_rows, false},
    {"parameters", &parameter_rows, true},
    {"policies", &policy_rows, true},
    {"queues", &queue_definition_rows, true},
    {"exchanges", &exchange_definition_rows, true},
    {"bindings", &binding_definition_rows, true},
};

struct export_job {
    struct listing listings[LENGTH(sections)];
    size_t first, at;
    bool has_rows; /* The section being written has a row already. */
};

static void destroy(void *state)
{
    struct export_job *job = state;
    for (size_t i = 0; i < LENGTH(sections); i++)
        listing_close(&job->listings[i]);
}

static enum job_status write_row(struct api_call *call)
{
    struct export_job *job = call->state;
    struct row_key key;
    if (!listing_take(&job->listings[job->at], &key)) {
        job->has_rows = false;
        if (++job->at == LENGTH(sections)) {
            buffer_add(&call->output, BYTES("]}"));
            return api_end_output(call);
        }
        buffer_format(&call->output, "],\"%s\":[", sections[job->at].name);
        return JOB_AGAIN;
    }
    json_t *row = sections[job->at].rows->render(&call->view, &key);
    if (!row)
        return JOB_AGAIN;
    /* A parameter's state describes this broker, and is not a definition. */
    json_object_del(row, "state");
    if (api_part(call, PART_VHOST).data)
        json_object_del(row, "vhost");
    buffer_add(&call->output, job->has_rows ? BYTES(",") : BYTES(""));
    document_write(&call->output, row);
    json_decref(row);
    job->has_rows = true;
    return JOB_AGAIN;
}

static void write_head(struct api_call *call, const char *first_section)
{
    struct bytes version = bytes_of(call->view.mgmt->options.version), vhost = api_part(call, PART_VHOST);
    json_t *head = json_object();
    document_set_text(head, "rabbit_version", version);
    document_set_text(head, "rabbitmq_version", version);
    document_set_string(head, "product_name", "Leveret");
    document_set_string(head, "product_version", LEVERET_VERSION);
    document_set_string(head, "rabbitmq_definition_format", vhost.data ? "single_virtual_host" : "cluster");
    document_set_text(head, vhost.data ? "original_vhost_name" : "original_cluster_name",
                      vhost.data ? vhost : broker_cluster_name(call->broker));
    document_write(&call->output, head);
    json_decref(head);
    /* Removes the closing brace, because the sections follow. */
    call->output.size--;
    buffer_format(&call->output, ",\"%s\":[", first_section);
}

/* The last section is gathered first, so that what is declared meanwhile cannot be referred to and yet be missing. */
static enum job_status gather(struct api_call *call)
{
    struct export_job *job = call->state;
    struct listing *listing = &job->listings[job->at];
    if (!listing->collection)
        listing_open(listing, &call->view, sections[job->at].rows, (struct listing_filter){0});
    if (listing_gather(listing))
        return JOB_AGAIN;
    if (listing->overflowed) {
        api_reply_error(call, STATUS_UNAVAILABLE, "service_unavailable", "too many long listings are under way");
        return JOB_FREED;
    }
    if (job->at > job->first) {
        job->at--;
    } else {
        write_head(call, sections[job->first].name);
        call->step = write_row;
    }
    return JOB_AGAIN;
}

void api_export(struct api_call *call)
{
    struct export_job *job = api_attach(call, sizeof *job, destroy);
    *job = (struct export_job){.at = LENGTH(sections) - 1};
    call->step = gather;
    while (api_part(call, PART_VHOST).data && !sections[job->first].in_vhost)
        job->first++;
    api_produce(call);
}
