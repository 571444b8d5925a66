/* setting_table.h: the rows behind settings.h, and how a field is read as the value of one. Private to this folder. */
#pragma once

#include "core/message/table.h"
#include "policy/settings.h"

/* A factor may have a fraction, and is read in thousandths. */
enum setting_kind { KIND_INTEGER, KIND_FACTOR, KIND_BOOLEAN, KIND_STRING, KIND_WORD, KIND_INTERVAL };

/* Which wins when an argument and a policy are both set. */
enum merge_rule {
    MERGE_NOT_TAKEN, /* The queue type does not have the setting. */
    MERGE_ARGUMENT_ONLY,
    MERGE_ARGUMENT,
    MERGE_POLICY,
    MERGE_LOWER,
    MERGE_LOWER_LIMIT, /* The lower one, where a negative value means no limit. */
};

/* The slot of a row that is checked and compared, but that no queue reads. */
#define NO_SLOT SETTING_COUNT

struct setting_row {
    const char *argument; /* The policy key is this without its "x-". */
    const char *alias;    /* Another spelling, which counts only where `argument` is absent. */
    enum setting slot;
    enum setting_kind kind;
    int64_t min, max;         /* The range of a number, or of a string's size. */
    const char *const *words; /* Ends with NULL. */
    enum merge_rule merge[QUEUE_TYPE_COUNT];
    /* The row's position, from 1, in each queue type's redeclare check, or zero if it is not compared. This decides
     * which of several differences is reported. An argument that some type compares is refused by those that lack
     * it. */
    uint8_t compare_order[QUEUE_TYPE_COUNT];
    uint8_t since;      /* The feature version that introduced the setting; zero for the first. */
    uint8_t zero_since; /* The feature version from which its value may be zero. */
    bool lenient;       /* A bad value is ignored, not refused. */
    bool is_own;        /* RabbitMQ has no such policy key. */
    bool for_operators; /* An operator policy may set the key. */
    bool structural;    /* Policies count only as they were at the declaration. */
    bool ignorable;     /* A policy with this key still applies to queue types that lack the setting. */
    /* Runs before the usual check, for a refusal that RabbitMQ words in its own way. May be NULL. */
    bool (*check)(const struct setting_row *row, struct field field, struct bytes arguments, const char *label,
                  struct error *err);
};

/* In the order in which a declaration is checked. */
extern const struct setting_row setting_rows[];
extern const size_t setting_row_count;
extern const struct setting_row *const setting_queue_type_row;

static inline bool merge_takes_policy(enum merge_rule rule)
{
    return rule != MERGE_NOT_TAKEN && rule != MERGE_ARGUMENT_ONLY;
}

/* Finds the row's argument under either spelling. */
bool setting_find(const struct setting_row *row, struct bytes arguments, struct field *field);
/* Gives a number for every kind but a string. On failure `cause` says what is wrong, without naming the key. */
bool setting_read(const struct setting_row *row, struct field field, int64_t *value, struct error *cause);
struct bytes setting_policy_key(const struct setting_row *row);
/* NULL if no policy may have the key. */
const struct setting_row *setting_by_policy_key(struct bytes key);
