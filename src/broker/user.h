/* user.h: users, their passwords as RabbitMQ hashes them, and their permissions.
 * Both are described by field tables, which is how commands carry them:
 *
 *   a user:        password_hash (4 bytes of salt, then the digest), hashing_algorithm, tags (separated by spaces)
 *   a permission:  configure, write, read (regular expressions)
 */
#pragma once

#include "base/buffer.h"
#include "base/hash.h"
#include "policy/pattern.h"

struct broker;

enum access { ACCESS_CONFIGURE, ACCESS_WRITE, ACCESS_READ, ACCESS_COUNT };

struct permission {
    struct hash_link by_vhost;
    struct bytes vhost, description;
    struct pattern *patterns[ACCESS_COUNT];
};

struct user {
    struct hash_link by_name;
    struct bytes name, description;
    struct hash_table permissions;
};

const char *access_name(enum access access);

/* Each of these adds entries to a description. */
void user_describe_password(struct buffer *out, struct bytes password);
void user_describe_tags(struct buffer *out, struct bytes tags);
bool permission_describe(struct buffer *out, const struct bytes patterns[ACCESS_COUNT], struct error *err);

struct user *user_find(const struct broker *broker, struct bytes name);
/* Creates the user, or replaces those entries of its description that are given. */
void user_put(struct broker *broker, struct bytes name, struct bytes description);
void user_destroy(struct broker *broker, struct user *user);
/* Takes as long for a NULL user, and however much of the password is right. */
bool user_check_password(const struct user *user, struct bytes password);
bool user_has_tag(const struct user *user, struct bytes tag);

struct permission *permission_find(const struct user *user, struct bytes vhost);
bool permission_put(struct user *user, struct bytes vhost, struct bytes description, struct error *err);
void permission_destroy(struct user *user, struct permission *permission);
