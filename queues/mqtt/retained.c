#include "queues/mqtt/retained.h"

#include "core/message/record.h"

enum {
    ANSWER_SIZE = 64 * 1024, /* An answer ends with the message that takes it past this. */
    SEARCH_SLICE = 4096,     /* Topics. */
    SWEEP_SLICE = 8192,
    SWEEP_INTERVAL = 1000, /* Milliseconds. */
};

struct retained_entry {
    struct message *message;
    uint64_t expires_at; /* Zero for never. */
    uint8_t topic_size;
    uint8_t topic[];
};

static struct retained_entry *entry_at(const struct retained_set *set, size_t index)
{
    return RING_AT(&set->entries, struct retained_entry *, index);
}

static struct bytes topic_at(const struct retained_set *set, size_t index)
{
    return (struct bytes){entry_at(set, index)->topic, entry_at(set, index)->topic_size};
}

/* The index of the first entry whose topic is not less. */
static size_t find_from(const struct retained_set *set, struct bytes topic)
{
    size_t low = 0, high = set->entries.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bytes_compare(topic_at(set, middle), topic) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_at(const struct retained_set *set, size_t index, struct bytes topic)
{
    return index < set->entries.count && bytes_equal(topic_at(set, index), topic);
}

static bool has_expired(const struct retained_set *set, const struct retained_entry *entry)
{
    return entry->expires_at && entry->expires_at <= set->loop->wall;
}

/* ---- Changing ---- */

/* No entry costs less than its share of the bound on the size, so that bound also limits their number. */
size_t retained_cost(const struct message *message)
{
    return MQTT_STORE_SIZE_MAX / MQTT_STORE_COUNT_MAX + message_data_size(message);
}

static void free_entry(struct retained_set *set, struct retained_entry *entry)
{
    set->size -= retained_cost(entry->message);
    set->expiring_count -= entry->expires_at != 0;
    message_release(entry->message);
    free(entry);
}

static void sweep(struct timer *timer)
{
    struct retained_set *set = CONTAINER_OF(timer, struct retained_set, sweep);
    size_t first = set->sweep_position < set->entries.count ? set->sweep_position : 0;
    size_t end = MIN(first + SWEEP_SLICE, set->entries.count), kept_end = first;
    for (size_t i = first; i < end; i++) {
        if (has_expired(set, entry_at(set, i)))
            free_entry(set, entry_at(set, i));
        else
            RING_AT(&set->entries, struct retained_entry *, kept_end++) = entry_at(set, i);
    }
    if (kept_end < end)
        ring_remove(&set->entries, kept_end, end - kept_end);
    set->sweep_position = kept_end;
    if (set->expiring_count)
        timer_set(set->loop, timer, SWEEP_INTERVAL);
}

void retained_put(struct retained_set *set, struct message *message)
{
    struct topic_space space;
    struct bytes topic = mqtt_message_topic(&space, message, false);
    size_t index = find_from(set, topic);
    bool replaces = is_at(set, index, topic);
    if (replaces)
        free_entry(set, entry_at(set, index));
    if (message->body_size == 0) {
        if (replaces)
            ring_remove(&set->entries, index, 1);
        return;
    }
    struct retained_entry *entry = xmalloc(sizeof *entry + topic.size);
    *entry = (struct retained_entry){message_hold(message), mqtt_envelope_of(message).expires_at, (uint8_t)topic.size};
    put_bytes(entry->topic, topic);
    if (!replaces)
        ring_insert(&set->entries, index);
    RING_AT(&set->entries, struct retained_entry *, index) = entry;
    set->size += retained_cost(message);
    set->expiring_count += entry->expires_at != 0;
    if (set->expiring_count && !timer_is_set(&set->sweep))
        timer_set(set->loop, &set->sweep, SWEEP_INTERVAL);
}

bool retained_has_room(const struct retained_set *set, const struct message *message, size_t pending)
{
    if (message->body_size == 0 || set->size + pending + retained_cost(message) <= MQTT_STORE_SIZE_MAX)
        return true;
    struct topic_space space;
    struct bytes topic = mqtt_message_topic(&space, message, false);
    size_t index = find_from(set, topic);
    return is_at(set, index, topic) && retained_cost(message) <= retained_cost(entry_at(set, index)->message);
}

void retained_init(struct retained_set *set, struct loop *loop)
{
    *set = (struct retained_set){loop, RING_OF(struct retained_entry *), .sweep.fire = sweep};
}

void retained_clear(struct retained_set *set)
{
    for (size_t i = 0; i < set->entries.count; i++)
        free_entry(set, entry_at(set, i));
    ring_free(&set->entries);
    timer_cancel(set->loop, &set->sweep);
}

/* ---- Reading ---- */

void retained_search(const struct retained_set *set, struct bytes question, struct buffer *answer)
{
    struct scanner in = scanner_of(question);
    struct bytes filter = scan_short(&in), after = scan_short(&in), prefix = mqtt_filter_prefix(filter);
    size_t first = after.size ? find_from(set, after) : find_from(set, prefix);
    first += is_at(set, first, after);
    size_t end = prefix.size == filter.size ? first + is_at(set, first, filter) : set->entries.count, index = first;
    struct buffer records = {0};
    struct bytes last = BYTES("");
    for (; index < end && bytes_start_with(topic_at(set, index), prefix); index++) {
        if (index - first == SEARCH_SLICE || records.size >= ANSWER_SIZE) {
            last = topic_at(set, index - 1);
            break;
        }
        if (mqtt_filter_matches(filter, topic_at(set, index)) && !has_expired(set, entry_at(set, index)))
            record_add(&records, entry_at(set, index)->message, (struct record_notes){0});
    }
    buffer_add_short(answer, last);
    buffer_add(answer, buffer_bytes(&records));
    buffer_free(&records);
}

bool retained_save(const struct retained_set *set, struct retained_cursor *next, struct buffer *out, size_t size)
{
    for (size_t i = find_from(set, (struct bytes){next->topic, next->size}); i < set->entries.count; i++) {
        if (out->size >= size) {
            next->size = entry_at(set, i)->topic_size;
            put_bytes(next->topic, topic_at(set, i));
            return false;
        }
        record_add(out, entry_at(set, i)->message, (struct record_notes){0});
    }
    return true;
}

bool retained_put_records(struct retained_set *set, struct bytes records)
{
    struct scanner in = scanner_of(records);
    for (struct message *message; (message = record_scan_message(&in)); message_release(message))
        retained_put(set, message);
    return !in.failed;
}
