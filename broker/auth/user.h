/* user.h: users, their passwords as RabbitMQ hashes them, and their permissions.
 * Both are described by field tables, which is how commands carry them:
 *
 *   a user:        password_hash (4 bytes of salt, then the digest), hashing_algorithm, tags (separated by spaces),
 *                  max-connections, max-channels (integers; negative for no limit)
 *   a permission:  configure, write, read (regular expressions)
 */
#pragma once

#include "auth/backend.h"
#include "broker/model/options.h"
#include "core/base/buffer.h"
#include "core/base/hash.h"
#include "policy/pattern.h"

struct broker;

/* A vhost or, if `topic`, the routing keys of one topic exchange in it. */
struct permission_scope {
    struct bytes vhost;
    bool topic;
    struct bytes exchange;
};

struct permission {
    struct hash_link by_scope;
    struct permission_scope scope; /* Points into the link's key. */
    struct bytes description;
    struct pattern *patterns[ACCESS_COUNT];
};

struct user {
    struct hash_link by_name;
    struct bytes name, description;
    struct hash_table permissions;
    uint64_t id; /* The same on every node. Distinguishes it from an earlier user of that name. */
    uint32_t connection_count, channel_count;
};

#define USER_PASSWORD_HASH BYTES("password_hash")
#define USER_HASHING_ALGORITHM BYTES("hashing_algorithm")
#define USER_TAGS BYTES("tags")
#define USER_MAX_CONNECTIONS BYTES("max-connections")
#define USER_MAX_CHANNELS BYTES("max-channels")

/* RabbitMQ's names; ends with NULL. */
extern const char *const password_algorithm_names[];
bool user_check_new_password(struct bytes password, const struct password_rules *rules, struct error *err);

/* Each of these adds entries to a description. */
void user_describe_password(struct buffer *out, struct bytes password, const struct password_rules *rules);
/* For a password that was hashed elsewhere. An empty hash means no password, and an empty algorithm SHA-256. */
bool user_describe_hash(struct buffer *out, struct bytes hash, struct bytes algorithm, struct error *err);
void user_describe_tags(struct buffer *out, struct bytes tags);

struct user *user_find(const struct broker *broker, struct bytes name);
/* Version 1 gave users no ids. Those from its time have this one, whether a node has them from the log or a snapshot.
 */
static inline uint64_t user_id_from_name(struct bytes name)
{
    return hash_stable(name);
}

/* Creates the user with that id, or replaces those entries of its description that are given. */
void user_put(struct broker *broker, struct bytes name, uint64_t id, struct bytes description);
void user_destroy(struct broker *broker, struct user *user);
struct bytes user_tags(const struct user *user);
/* Takes the same time for a NULL user, and however much of the password is right. */
bool user_check_password(const struct user *user, struct bytes password);

/* In permission.c. */
bool permission_describe(struct buffer *out, const struct bytes patterns[ACCESS_COUNT], struct error *err);
struct permission *permission_find(const struct user *user, struct permission_scope scope);
/* The pattern as it was given. */
struct bytes permission_source(const struct permission *permission, enum access access);
/* In the patterns of a topic permission, {username} and {vhost} stand for those names. */
bool permission_put(struct user *user, struct permission_scope scope, struct bytes description, struct error *err);
/* A topic scope with an empty exchange clears those of all exchanges in the vhost. */
void permission_clear(struct user *user, struct permission_scope scope);
void permission_destroy(struct user *user, struct permission *permission);
