/* exchange.h: exchanges and their bindings.
 * Ownership: an exchange copies what it is given and owns the bindings of which it is the source. A binding must be
 * removed before its destination is freed.
 * Threading: loop thread only. */
#pragma once

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/list.h"

enum destination_kind { DESTINATION_QUEUE, DESTINATION_EXCHANGE };

/* What a binding points at. It lives inside an exchange, or inside the broker's record of a queue. */
struct destination {
    enum destination_kind kind;
    bool is_stream;
    bool is_deleted;      /* The owner sets it while retired bindings are being freed. No route reaches it. */
    struct list bindings; /* Holds struct binding, by `in_destination`. */
    uint64_t visit;       /* The last route that reached it. */
    uint64_t fingerprint; /* A hash of the kind and name, which is the same on every node. */
};

struct exchange_type;

struct exchange_spec {
    struct bytes name;
    const struct exchange_type *type;
    bool durable, auto_delete, internal;
    struct bytes arguments;
};

struct exchange {
    struct exchange_spec spec;
    struct destination destination;
    struct hash_link by_name;      /* For the owner's table. */
    struct bytes alternate;        /* The alternate exchange's name; NULL data for none. */
    struct list bindings;          /* Holds struct binding, by `in_source`, oldest first. */
    struct list retired;           /* Holds struct binding, by `in_source`. */
    struct hash_table by_identity; /* Retired bindings are still in it. */
    uint32_t retired_count;
    const struct exchange_type *routing; /* The type that routes: its own, or that named by x-delayed-type. */
    struct destination *delayed_store;   /* The queue for delayed messages, or NULL. The owner sets it. */
    void *index;                         /* Belongs to the exchange type. */
    struct meter *meter;                 /* The owner sets it. */
    bool is_deleted; /* The owner sets it while the bindings are being freed. They no longer count. */
};

/* Two specs name the same binding if they differ at most in the order of their arguments. */
struct binding_spec {
    struct destination *destination;
    struct bytes key, arguments;
};

struct binding {
    struct binding_spec spec;
    struct exchange *source;
    struct list in_source, in_destination;
};

void destination_init(struct destination *destination, enum destination_kind kind, struct bytes name);

/* Returns NULL and fills `err` for an unknown name. */
const struct exchange_type *exchange_type_find(struct bytes name, struct error *err);
/* Returns NULL beyond the last type. */
const struct exchange_type *exchange_type_at(size_t index);
struct bytes exchange_type_name(const struct exchange_type *type);

/* Whether the type is x-delayed-message. */
bool exchange_delays(const struct exchange_spec *spec);

/* Checks the arguments that belong to the type. */
bool exchange_check_declare(const struct exchange_spec *spec, struct error *err);
/* The feature version that a spec needs, once it has passed that check. */
unsigned exchange_feature_version(const struct exchange_spec *spec);
/* The exchange with the empty name is the default one: it takes no bindings, and routes by queue name. */
struct exchange *exchange_create(const struct exchange_spec *spec);
/* Also removes the bindings from it and to it. */
void exchange_destroy(struct exchange *exchange);
/* Copies `name`. NULL data means none. */
void exchange_set_alternate(struct exchange *exchange, struct bytes name);

bool exchange_check_binding(const struct exchange *source, const struct binding_spec *spec, struct error *err);
struct binding *exchange_find_binding(const struct exchange *source, const struct binding_spec *spec);
/* `spec` must have passed the check. Does nothing if the binding exists. */
void exchange_bind(struct exchange *source, const struct binding_spec *spec);
void exchange_unbind(struct binding *binding);
/* For a destination that `is_deleted`: the binding ceases to count, as after exchange_unbind(), but at a fraction of
 * the cost. If it is then still on the destination's list, exchange_unbind() must free it before the destination goes.
 */
void exchange_retire_binding(struct binding *binding);
