/* Answers with the rows of a collection: filtered, sorted, cut into pages and columns, and sent in slices. */

#include "mgmt/http/routes.h"
#include "mgmt/listing/cluster_query.h"

enum { PAGE_SIZE_DEFAULT = 100, PAGE_SIZE_MAX = 500 };

struct rows_job {
    struct listing listing;
    struct cluster_query *cluster_query;
    struct pattern *pattern;
    struct bytes columns;
    bool required;            /* An empty result is answered with 404. */
    uint64_t page, page_size; /* `page` is zero without pagination. */
    uint64_t matched, to_skip, to_take, sent;
    /* Runs once the keys have been gathered. */
    api_step *use;
    void (*act)(const struct view *view, const struct row_key *key);
};

static void destroy(void *state)
{
    struct rows_job *job = state;
    listing_close(&job->listing);
    cluster_query_free(job->cluster_query);
    pattern_free(job->pattern);
}

/* ---- Columns ---- */

static void copy_column(json_t *to, const json_t *from, struct bytes path)
{
    struct bytes key = bytes_take_word(&path, '.');
    const char *name = (const char *)key.data;
    json_t *value = json_object_getn(from, name, key.size);
    if (!value || (path.size && !json_is_object(value)))
        return;
    if (path.size == 0) {
        json_object_setn_nocheck(to, name, key.size, value);
        return;
    }
    if (!json_object_getn(to, name, key.size))
        json_object_setn_new_nocheck(to, name, key.size, json_object());
    copy_column(json_object_getn(to, name, key.size), value, path);
}

/* Takes over the row. */
static json_t *select_columns(json_t *row, struct bytes columns)
{
    if (columns.size == 0)
        return row;
    json_t *selected = json_object();
    while (columns.size)
        copy_column(selected, row, bytes_take_word(&columns, ','));
    json_decref(row);
    return selected;
}

void api_reply_row(struct api_call *call, json_t *row)
{
    if (row)
        api_reply(call, STATUS_OK, select_columns(row, api_parameter(call, "columns")));
    else
        api_reply_not_found(call);
}

static bool mentions_rates(struct bytes text)
{
    return text.size && (memmem(text.data, text.size, "_details", 8) || memmem(text.data, text.size, "_stats", 6));
}

/* ---- Steps ---- */

static enum job_status gather(struct api_call *call)
{
    struct rows_job *job = call->state;
    if (listing_gather(&job->listing))
        return JOB_AGAIN;
    bool is_missing = job->required && listing_count(&job->listing) == 0;
    if (job->listing.overflowed) {
        api_reply_error(call, STATUS_UNAVAILABLE, "service_unavailable", "too many long listings are under way");
    } else if (is_missing && job->listing.withheld) {
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised", "User not authorised to access object");
    } else if (is_missing) {
        api_reply_not_found(call);
    } else {
        call->step = job->use;
        return JOB_AGAIN;
    }
    return JOB_FREED;
}

static uint64_t page_count(const struct rows_job *job)
{
    return (job->matched + job->page_size - 1) / job->page_size;
}

static enum job_status send_row(struct api_call *call)
{
    struct rows_job *job = call->state;
    struct row_key key;
    if (job->to_take == 0 || !listing_take(&job->listing, &key)) {
        buffer_add_u8(&call->output, ']');
        if (job->page)
            buffer_format(&call->output,
                          ",\"item_count\":%" PRIu64 ",\"filtered_count\":%" PRIu64 ",\"total_count\":%" PRIu64
                          ",\"page\":%" PRIu64 ",\"page_size\":%" PRIu64 ",\"page_count\":%" PRIu64 "}",
                          job->sent, job->matched, job->listing.offered, job->page, job->page_size, page_count(job));
        return api_end_output(call);
    }
    if (job->to_skip > 0) {
        job->to_skip--;
        return JOB_AGAIN;
    }
    job->to_take--;
    json_t *row = listing_render(&job->listing, &key);
    if (!row)
        return JOB_AGAIN;
    if (job->sent++ > 0)
        buffer_add_u8(&call->output, ',');
    row = select_columns(row, job->columns);
    document_write(&call->output, row);
    json_decref(row);
    return JOB_AGAIN;
}

static enum job_status begin_list(struct api_call *call)
{
    struct rows_job *job = call->state;
    job->matched = listing_count(&job->listing);
    if (job->page > MAX(page_count(job), 1)) {
        api_reply_error(call, STATUS_BAD_REQUEST, "page_out_of_range",
                        "Page out of range, page: %" PRIu64 " page size: %" PRIu64 ", len: %" PRIu64, job->page,
                        job->page_size, job->matched);
        return JOB_FREED;
    }
    job->to_skip = job->page ? (job->page - 1) * job->page_size : 0;
    job->to_take = job->page ? job->page_size : UINT64_MAX;
    buffer_add(&call->output, job->page ? BYTES("{\"items\":[") : BYTES("["));
    call->step = send_row;
    return JOB_AGAIN;
}

static enum job_status show_row(struct api_call *call)
{
    struct rows_job *job = call->state;
    struct row_key key;
    json_t *row = listing_take(&job->listing, &key) ? listing_render(&job->listing, &key) : NULL;
    api_reply_row(call, row && call->shape ? call->shape(row) : json_incref(row));
    json_decref(row);
    return JOB_FREED;
}

static enum job_status act_on_row(struct api_call *call)
{
    struct rows_job *job = call->state;
    struct row_key key;
    if (listing_take(&job->listing, &key)) {
        job->act(&call->view, &key);
        return JOB_AGAIN;
    }
    api_reply(call, STATUS_NO_CONTENT, NULL);
    return JOB_FREED;
}

static enum job_status act_unless_refused(struct api_call *call)
{
    struct rows_job *job = call->state;
    struct row_key key;
    if (!listing_take(&job->listing, &key)) {
        api_reply(call, STATUS_NO_CONTENT, NULL);
        return JOB_FREED;
    }
    json_t *row = listing_render(&job->listing, &key);
    const char *refusal = json_string_value(json_object_get(row, "refusal"));
    const char *node = json_string_value(json_object_get(row, "node"));
    bool is_refused = refusal && node;
    if (is_refused) {
        error_format(&call->request.err, ERROR_UNAVAILABLE, "on node %s, %s", node, refusal);
        api_refuse(call);
    } else {
        job->act(&call->view, &key);
    }
    json_decref(row);
    return is_refused ? JOB_FREED : JOB_AGAIN;
}

/* ---- Starting ---- */

static struct rows_job *create_job(struct api_call *call, api_step *use, bool required)
{
    struct rows_job *job = api_attach(call, sizeof *job, destroy);
    *job = (struct rows_job){.required = required, .page_size = PAGE_SIZE_DEFAULT, .use = use};
    call->step = gather;
    return job;
}

static void start_here(struct api_call *call)
{
    struct rows_job *job = call->state;
    job->listing.cluster_query = job->cluster_query;
    cluster_query_offer(job->cluster_query, &job->listing);
    if (!call->route->rows->has_totals) {
        api_produce(call);
        return;
    }
    meters_refresh(broker_meters(call->broker), &call->request);
    api_await(call, true, STATUS_OK, api_produce);
}

static void start(struct api_call *call, struct listing_filter filter)
{
    struct rows_job *job = call->state;
    listing_open(&job->listing, &call->view, call->route->rows, filter);
    job->cluster_query = cluster_query_start(&call->view, call->route->rows, &call->request);
    if (job->cluster_query)
        api_await(call, true, STATUS_OK, start_here);
    else
        start_here(call);
}

static bool read_page(struct api_call *call, struct rows_job *job)
{
    struct bytes page = api_parameter(call, "page"), size = api_parameter(call, "page_size");
    if (!page.data || (bytes_to_u64(page, &job->page) && (!size.data || bytes_to_u64(size, &job->page_size)) &&
                       job->page > 0 && job->page_size > 0 && job->page_size <= PAGE_SIZE_MAX))
        return true;
    api_reply_error(call, STATUS_BAD_REQUEST, "invalid_pagination_parameters",
                    "Invalid pagination parameters: page number %.*s, page size %.*s; they count from 1, and the size "
                    "is at most %d",
                    BYTES_ARGS(page), BYTES_ARGS(size.data ? size : BYTES("undefined")), PAGE_SIZE_MAX);
    return false;
}

static void list(struct api_call *call, bool required)
{
    struct rows_job *job = create_job(call, begin_list, required);
    if (!read_page(call, job))
        return;
    struct listing_filter filter = {.search_in = api_parameter(call, "search_in"),
                                    .where = api_parameter(call, "where"),
                                    .sort = api_parameter(call, "sort"),
                                    .reverse = api_parameter_is_true(call, "sort_reverse")};
    /* As in RabbitMQ, only a page is filtered. */
    if (job->page)
        filter.name = api_parameter(call, "name");
    if (filter.name.size && api_parameter_is_true(call, "use_regex")) {
        call->view.uses_pattern = true;
        buffer_format(&call->scratch, "(?i)%.*s", BYTES_ARGS(filter.name));
        filter.pattern = job->pattern = pattern_compile(buffer_bytes(&call->scratch), &call->request.err);
        if (!job->pattern) {
            api_refuse(call);
            return;
        }
    }
    job->columns = api_parameter(call, "columns");
    call->view.without_rates |= job->columns.size && !mentions_rates(job->columns) && !mentions_rates(filter.sort) &&
                                !mentions_rates(filter.where);
    start(call, filter);
}

void api_list(struct api_call *call)
{
    list(call, false);
}

void api_list_some(struct api_call *call)
{
    list(call, true);
}

void api_show(struct api_call *call)
{
    call->view.in_detail = true;
    create_job(call, show_row, true);
    start(call, (struct listing_filter){0});
}

void api_for_each(struct api_call *call, void (*act)(const struct view *view, const struct row_key *key), bool required)
{
    create_job(call, act_on_row, required)->act = act;
    start(call, (struct listing_filter){0});
}

void api_for_each_unless_refused(struct api_call *call, void (*act)(const struct view *view, const struct row_key *key))
{
    create_job(call, act_unless_refused, false)->act = act;
    start(call, (struct listing_filter){0});
}
