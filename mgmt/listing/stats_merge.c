#include "mgmt/listing/stats_merge.h"

/* The members that differ between nodes begin with these prefixes. */
static const char *const stat_prefixes[] = {
    "message",      "consumer",    "recv_oct",       "send_oct",           "queue_totals",           "object_totals",
    "churn_rates",  "listeners",   "owner_pid",      "exclusive_consumer", "single_active_consumer", "paused_groups",
    "first_offset", "next_offset", "oldest_message", "limit_percent",      "head_message",           "idle_since",
    "memory",       "replica_lag", "stale",          "failure_score",      "segment_size",           "local_",
    "remote_",      "upload_lag",  "mqtt_retained",  "mqtt_session",
};

static bool is_stat(const char *name)
{
    for (size_t i = 0; i < LENGTH(stat_prefixes); i++)
        if (bytes_start_with(bytes_of(name), bytes_of(stat_prefixes[i])))
            return true;
    return false;
}

void stats_remove_shared(json_t *row)
{
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe (row, next, name, value) {
        if (!is_stat(name))
            json_object_del(row, name);
    }
    json_object_del(json_object_get(row, "object_totals"), "queues");
    json_object_del(json_object_get(row, "object_totals"), "exchanges");
}

bool stats_are_blank(const json_t *value)
{
    if (!json_is_object(value))
        return !json_is_true(value) && json_number_value(value) == 0 && json_array_size(value) == 0;
    /* Samples always have timestamps; whether they have more shows in the average beside them. */
    for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
        if (strcmp(json_object_iter_key(at), "samples") != 0 && !stats_are_blank(json_object_iter_value(at)))
            return false;
    return true;
}

static void add_members(json_t *sum, json_t *share)
{
    for (void *at = json_object_iter(share); at; at = json_object_iter_next(share, at)) {
        const char *name = json_object_iter_key(at);
        json_t *own = json_object_get(sum, name), *theirs = json_object_iter_value(at);
        if (own && strcmp(name, "samples") == 0) {
            for (size_t i = 0; i < MIN(json_array_size(own), json_array_size(theirs)); i++)
                add_members(json_array_get(own, i), json_array_get(theirs, i));
        } else if (!own || strcmp(name, "timestamp") != 0) {
            json_object_set_new(sum, name, stats_merge(json_incref(own), json_incref(theirs)));
        }
    }
}

json_t *stats_merge(json_t *sum, json_t *share)
{
    if (!sum || (share && json_is_null(sum)))
        return share;
    uint64_t total = (uint64_t)json_integer_value(sum) + (uint64_t)json_integer_value(share);
    if (json_is_object(sum) && json_is_object(share))
        add_members(sum, share);
    else if (json_is_array(sum) && json_is_array(share))
        json_array_extend(sum, share);
    else if (json_is_integer(sum) && json_is_integer(share))
        json_integer_set(sum, (json_int_t)total);
    else if (json_is_real(sum) && json_is_number(share))
        json_real_set(sum, json_real_value(sum) + json_number_value(share));
    json_decref(share);
    return sum;
}
