#include "broker/remote/link_cache.h"

#include "broker/remote/remote.h"

/* One more message may be added at this size. */
#define KEPT_SIZE_MAX (16 * MIB)

enum { KEEP_TIME = 500 /* Milliseconds. */, SAMPLE_SIZE = 512 };

struct cached_message {
    struct hash_link by_sample; /* Linked only at the sender, and only for the newest with its sample. */
    uint64_t sample, number;
    struct message *message;
};

static struct cached_message *cached_at(const struct cached_messages *all, size_t index)
{
    return RING_AT(&all->messages, struct cached_message *, index);
}

static uint64_t end_number(const struct cached_messages *all)
{
    return all->first_number + all->messages.count;
}

/* Takes over the reference to `message`. */
static struct cached_message *add(struct cached_messages *all, struct message *message)
{
    struct cached_message *cached = xmalloc(sizeof *cached);
    *cached = (struct cached_message){.number = end_number(all), .message = message};
    RING_PUSH(&all->messages, struct cached_message *) = cached;
    all->size += remote_cost(message);
    return cached;
}

static void unlink_sample(struct link_cache *cache, struct cached_message *cached)
{
    if (cached->by_sample.key.size)
        hash_remove(&cache->sent_by_sample, &cached->by_sample);
    cached->by_sample = (struct hash_link){0};
}

static void forget_first(struct link_cache *cache, struct cached_messages *all)
{
    struct cached_message *cached = cached_at(all, 0);
    ring_pop(&all->messages);
    all->first_number++;
    all->size -= remote_cost(cached->message);
    unlink_sample(cache, cached);
    message_release(cached->message);
    free(cached);
}

/* ---- The sender ---- */

static struct remote_end end_of(const struct link_cache *cache)
{
    return (struct remote_end){.mesh = cache->mesh, .node = cache->node};
}

/* Forgets the messages before that number, and those that exceed the size limit. */
static void trim(struct link_cache *cache, uint64_t number)
{
    struct cached_messages *sent = &cache->sent;
    struct remote_end end = end_of(cache);
    uint64_t first = sent->first_number;
    while (sent->first_number < number || sent->size > KEPT_SIZE_MAX)
        forget_first(cache, sent);
    if (sent->first_number > first)
        remote_send(&end, REMOTE_FORGET, NUMBERS(sent->first_number));
}

static void expire(struct timer *timer)
{
    struct link_cache *cache = CONTAINER_OF(timer, struct link_cache, expiry);
    trim(cache, cache->expiring_end);
    cache->expiring_end = end_number(&cache->sent);
    if (cache->sent.messages.count)
        timer_set(cache->mesh->loop, timer, KEEP_TIME);
}

/* Each reader of a stream, and each quorum queue, has a copy of its own. So messages are compared by their bytes. The
 * end of the properties is where a stream puts the offset. */
static uint64_t sample_of(const struct message *message)
{
    struct bytes properties = message_properties(message), body = message_body(message);
    size_t part = MIN(body.size, SAMPLE_SIZE);
    uint32_t crc = bytes_crc32(0, bytes_skip(properties, properties.size - MIN(properties.size, SAMPLE_SIZE)));
    crc = bytes_crc32(bytes_crc32(crc, (struct bytes){body.data, part}), bytes_skip(body, body.size - part));
    return (uint64_t)message->body_size << 32 | crc;
}

static bool is_equal(const struct message *a, const struct message *b)
{
    return a == b ||
           (a->body_size == b->body_size && a->properties_size == b->properties_size && a->bcc_size == b->bcc_size &&
            a->envelope_size == b->envelope_size && a->exchange_size == b->exchange_size &&
            a->routing_key_size == b->routing_key_size && a->priority == b->priority && a->flags == b->flags &&
            memcmp(a->data, b->data, message_data_size(a)) == 0);
}

uint64_t link_cache_send(struct link_cache *cache, struct message *message)
{
    uint64_t sample = sample_of(message);
    struct cached_message *cached =
        HASH_FIND(&cache->sent_by_sample, hash_key_u64(&sample), struct cached_message, by_sample);
    if (cached && is_equal(cached->message, message))
        return cached->number;
    if (cached)
        unlink_sample(cache, cached);
    trim(cache, 0);
    cached = add(&cache->sent, message_hold(message));
    cached->sample = sample;
    hash_add(&cache->sent_by_sample, &cached->by_sample, hash_key_u64(&cached->sample));
    if (!timer_is_set(&cache->expiry))
        timer_set(cache->mesh->loop, &cache->expiry, KEEP_TIME);
    struct remote_end end = end_of(cache);
    remote_send_message(&end, REMOTE_KEEP, NULL, 0, message);
    return cached->number;
}

/* ---- The receiver ---- */

bool link_cache_keep(struct link_cache *cache, struct scanner *in)
{
    struct message *message = cache->received.size <= KEPT_SIZE_MAX ? remote_scan_message(in) : NULL;
    if (message)
        add(&cache->received, message);
    return message != NULL;
}

bool link_cache_forget(struct link_cache *cache, struct scanner *in)
{
    uint64_t number = scan_varint(in);
    if (in->failed || number > end_number(&cache->received))
        return false;
    while (cache->received.first_number < number)
        forget_first(cache, &cache->received);
    return true;
}

struct message *link_cache_find(const struct link_cache *cache, uint64_t number)
{
    const struct cached_messages *received = &cache->received;
    bool is_kept = number >= received->first_number && number < end_number(received);
    return is_kept ? cached_at(received, number - received->first_number)->message : NULL;
}

/* ---- Opening and closing ---- */

void link_cache_init(struct link_cache *cache, struct mesh *mesh, uint64_t node)
{
    *cache = (struct link_cache){
        .mesh = mesh,
        .node = node,
        .sent.messages = RING_OF(struct cached_message *),
        .received.messages = RING_OF(struct cached_message *),
        .expiry.fire = expire,
    };
}

static void forget_all(struct link_cache *cache, struct cached_messages *all)
{
    while (all->messages.count)
        forget_first(cache, all);
    ring_free(&all->messages);
}

void link_cache_clear(struct link_cache *cache)
{
    forget_all(cache, &cache->sent);
    forget_all(cache, &cache->received);
    timer_cancel(cache->mesh->loop, &cache->expiry);
    link_cache_init(cache, cache->mesh, cache->node);
}
