/* policy.h: a vhost's policies and operator policies. Of each kind, the one with the highest priority among those that
 * match a queue or an exchange applies, whole. A policy is described by a field table:
 *
 *   pattern (string), apply-to (string), priority (integer), definition (table of the keys in setting_table.c)
 */
#pragma once

#include "core/base/hash.h"
#include "policy/pattern.h"
#include "policy/settings.h"

enum policy_kind { POLICY_PLAIN, POLICY_OPERATOR, POLICY_KIND_COUNT };

/* What a policy can apply to: the queue types, then exchanges. */
enum { POLICY_EXCHANGES = QUEUE_TYPE_COUNT };

struct policy_spec {
    struct bytes pattern, apply_to, definition;
    int64_t priority;
};

struct policy {
    struct hash_link by_name;
    struct bytes name, description;
    struct policy_spec spec; /* Points into the description. */
    struct pattern *pattern;
    unsigned targets; /* A bit for each queue type, and for POLICY_EXCHANGES. */
};

/* A zeroed struct is empty and ready. */
struct policies {
    struct hash_table tables[POLICY_KIND_COUNT];
};

/* The policies that apply to one object; either may be NULL. */
struct policy_match {
    const struct policy *policies[POLICY_KIND_COUNT];
};

void policy_describe(struct buffer *out, const struct policy_spec *spec);
/* Returns NULL, with the key or field at fault named in `err`, if the description is no valid policy of that kind. */
struct policy *policy_create(enum policy_kind kind, struct bytes name, struct bytes description, struct error *err);
/* Accepts NULL. */
void policy_free(struct policy *policy);

/* Returns the policy that had the name, or NULL. Settings borrow from it until they have been resolved again. */
struct policy *policies_take(struct policies *policies, enum policy_kind kind, struct bytes name);
void policies_add(struct policies *policies, enum policy_kind kind, struct policy *policy);
void policies_free(struct policies *policies);
/* `target` is a queue type, or POLICY_EXCHANGES. */
struct policy_match policies_match(const struct policies *policies, unsigned target, struct bytes name);

/* Appends the definitions of both policies, merged, as a table. */
void policy_match_definition(const struct policy_match *match, struct buffer *out);
/* Like policy_match_definition(), with only the keys that are fixed at declaration. */
void policy_match_structure(const struct policy_match *match, struct buffer *out);
/* The settings in force: the arguments merged with the policies, or with `structure` for the keys that are fixed.
 * `spec` must have passed settings_check_declare(). */
void policy_match_resolve(const struct policy_match *match, const struct queue_spec *spec, struct bytes structure,
                          struct settings *settings);
/* Appends a field table for each setting in force, as the items of a field array. Each has its key, its value, its
 * source and perhaps the policy's name, and under "overrules" the same for each value that it overrides. */
void policy_match_explain(const struct policy_match *match, const struct queue_spec *spec, struct bytes structure,
                          struct buffer *out);
/* An exchange's alternate exchange, by argument or else by policy. NULL data for none. */
struct bytes policy_match_alternate(const struct policy_match *match, struct bytes arguments);

#define ALTERNATE_EXCHANGE_KEY BYTES("alternate-exchange")
