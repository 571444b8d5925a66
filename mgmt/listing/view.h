/* view.h: what a request asks to see, and who asks. It is plain data, with no pointer into the broker's state, so it
 * stays valid while a long answer is produced. */
#pragma once

#include "broker/auth/principal.h"
#include "mgmt/mgmt.h"

/* The variable parts of a path. */
enum part {
    PART_NONE,
    PART_VHOST,
    PART_USER,
    PART_EXCHANGE,
    PART_QUEUE,
    PART_DESTINATION,
    PART_CONNECTION,
    PART_CHANNEL,
    PART_NODE,
    PART_COMPONENT,
    PART_NAME,
    PART_VALUE,
    PART_UNIT,
    PART_KEY, /* The only one that may be longer than 255 bytes. */
    PART_COUNT,
};

/* What a user's tags allow. An administrator has them all. */
enum role { ROLE_MANAGEMENT = 1, ROLE_POLICYMAKER = 2, ROLE_MONITORING = 4, ROLE_ADMINISTRATOR = 8 };

/* Samples over the last `age` seconds, `step` seconds apart. An age of zero asks for none. */
struct history_range {
    uint32_t age, step;
};

enum history_kind { HISTORY_MESSAGES, HISTORY_LENGTHS, HISTORY_DATA, HISTORY_CHURN, HISTORY_KIND_COUNT };

struct view {
    struct mgmt *mgmt;
    struct bytes user;
    uint64_t user_id; /* As in its principal. Zero if an older node has sent the view. */
    unsigned roles;
    bool is_external;               /* A back end decides on the user's access, and not the table of users. */
    struct bytes vhosts;            /* Those that such a user may enter, each after its size as a u8. */
    struct bytes parts[PART_COUNT]; /* Decoded; with NULL data if the path lacks it. */
    struct history_range histories[HISTORY_KIND_COUNT];
    bool without_rates;
    bool uses_pattern;   /* The caller supplied a pattern, which may take milliseconds per name. */
    bool in_detail;      /* The request is for one object, and includes what is too costly for a list. */
    struct bytes reason; /* For closing connections. */
};

/* These send a view to another node. A decoded view borrows from the bytes. Decoding fails if they are malformed. */
void view_encode(const struct view *view, struct buffer *out);
bool view_decode(struct view *view, struct mgmt *mgmt, struct bytes bytes);

unsigned roles_of(const struct principal *principal);
/* Whether the user has a permission there, or has one of `roles`. */
bool view_sees_vhost(const struct view *view, struct bytes vhost, unsigned roles);

/* True also if the path has no such part. */
static inline bool view_selects(const struct view *view, enum part part, struct bytes name)
{
    return !view->parts[part].data || bytes_equal(view->parts[part], name);
}

static inline struct broker *view_broker(const struct view *view)
{
    return view->mgmt->broker;
}

/* What making one row costs a job. A long history makes it hundreds of times as expensive. */
unsigned view_step_cost(const struct view *view);
