#include "mgmt/listing/rates.h"

static uint64_t rates_total(struct metered metered, unsigned counters)
{
    uint64_t total = 0;
    for (size_t i = 0; i < metered.count; i++)
        total += meter_total(metered.meters[i], counters);
    return total;
}

static double total_at_age(const struct view *view, struct metered metered, unsigned counters, uint32_t age)
{
    uint64_t total = 0;
    for (size_t i = 0; i < metered.count; i++)
        total += meter_past_total(broker_meters(view_broker(view)), metered.meters[i], counters, age);
    return (double)total;
}

/* The latest comes first. */
static void add_samples(json_t *details, const struct view *view, struct metered metered, unsigned counters,
                        struct history_range range)
{
    json_t *samples = json_array();
    uint64_t now = meters_sample_time(broker_meters(view_broker(view)));
    uint64_t started_at = view->mgmt->started_at + broker_meters(view_broker(view))->clock_offset;
    double latest = total_at_age(view, metered, counters, 0), value = latest, sum = 0;
    for (uint32_t age = 0; age <= range.age; age += range.step) {
        value = total_at_age(view, metered, counters, age);
        sum += value;
        uint64_t time = now - age * UINT64_C(1000);
        json_t *sample = json_pack("{sI sI}", "sample", (json_int_t)value, "timestamp", (json_int_t)time);
        if (time < started_at)
            document_set_flag(sample, "before_start", true);
        json_array_append_new(samples, sample);
    }
    double count = (double)json_array_size(samples);
    json_object_set_new(details, "samples", samples);
    json_object_set_new(details, "avg", json_real(sum / count));
    json_object_set_new(details, "avg_rate", json_real(count > 1 ? (latest - value) / (count - 1) / range.step : 0));
}

static void rates_add(json_t *row, const struct view *view, struct metered metered, const char *name, unsigned counters,
                      enum history_kind kind)
{
    document_set_count(row, name, rates_total(metered, counters));
    if (view->without_rates)
        return;
    double gain = total_at_age(view, metered, counters, 0) - total_at_age(view, metered, counters, METER_INTERVAL);
    json_t *details = json_object();
    json_object_set_new_nocheck(details, "rate", json_real(gain / METER_INTERVAL));
    if (view->histories[kind].age)
        add_samples(details, view, metered, counters, view->histories[kind]);
    char key[64];
    snprintf(key, sizeof key, "%s_details", name);
    json_object_set_new_nocheck(row, key, details);
}

void rates_add_messages(json_t *row, const struct view *view, struct metered metered, enum rates_subject subject)
{
    enum { CLIENTS = 1 << RATES_OF_CLIENTS, BOTH = CLIENTS | 1 << RATES_OF_QUEUE, EXCHANGE = 1 << RATES_OF_EXCHANGE };
    static const struct {
        const char *name;
        unsigned counters, subjects;
    } members[] = {
        {"publish", COUNTERS(COUNT_PUBLISH), BOTH},
        {"publish_in", COUNTERS(COUNT_PUBLISH), EXCHANGE},
        {"publish_out", COUNTERS(COUNT_ROUTED), EXCHANGE},
        {"confirm", COUNTERS(COUNT_CONFIRM), CLIENTS},
        {"return_unroutable", COUNTERS(COUNT_RETURN_UNROUTABLE), CLIENTS},
        {"drop_unroutable", COUNTERS(COUNT_DROP_UNROUTABLE), CLIENTS},
        {"deliver", COUNTERS(COUNT_DELIVER), BOTH},
        {"deliver_no_ack", COUNTERS(COUNT_DELIVER_NO_ACK), BOTH},
        {"get", COUNTERS(COUNT_GET), BOTH},
        {"get_no_ack", COUNTERS(COUNT_GET_NO_ACK), BOTH},
        {"get_empty", COUNTERS(COUNT_GET_EMPTY), BOTH},
        {"deliver_get", COUNTERS_DELIVERED, BOTH},
        {"redeliver", COUNTERS(COUNT_REDELIVER), BOTH},
        {"ack", COUNTERS(COUNT_ACK), BOTH},
    };
    if (view->without_rates)
        return;
    json_t *stats = json_object();
    for (size_t i = 0; i < LENGTH(members); i++)
        if (members[i].subjects & 1U << subject)
            rates_add(stats, view, metered, members[i].name, members[i].counters, HISTORY_MESSAGES);
    json_object_set_new_nocheck(row, "message_stats", stats);
}

void rates_add_lengths(json_t *row, const struct view *view, struct metered metered)
{
    rates_add(row, view, metered, "messages", COUNTERS_HELD, HISTORY_LENGTHS);
    rates_add(row, view, metered, "messages_ready", COUNTERS(COUNT_READY), HISTORY_LENGTHS);
    rates_add(row, view, metered, "messages_unacknowledged", COUNTERS(COUNT_UNACKED), HISTORY_LENGTHS);
}

void rates_add_bytes(json_t *row, const struct view *view, struct metered metered)
{
    rates_add(row, view, metered, "recv_oct", COUNTERS(COUNT_BYTES_RECEIVED), HISTORY_DATA);
    rates_add(row, view, metered, "send_oct", COUNTERS(COUNT_BYTES_SENT), HISTORY_DATA);
}

void rates_add_churn(json_t *row, const struct view *view)
{
    /* In the order of enum churn. */
    static const char *const names[] = {"connection_created", "connection_closed", "channel_created", "channel_closed",
                                        "queue_declared",     "queue_created",     "queue_deleted"};
    for (unsigned churn = 0; churn < LENGTH(names); churn++)
        rates_add(row, view, METERED(broker_meters(view_broker(view))->churn), names[churn], COUNTERS(churn),
                  HISTORY_CHURN);
}
