/* listing.h: the rows of a collection, filtered and in order, a step at a time.
 * A collection only names its rows by keys, and turns a key into a row. A listing first gathers the keys in a heap, and
 * then makes each row as it is wanted, so it holds some dozens of bytes for each row and one row in all.
 * A row whose object goes meanwhile is left out.
 * Ownership: the view, the collection and the filter's parts are borrowed. */
#pragma once

#include "core/json/document.h"
#include "mgmt/listing/table_scan.h"

enum { KEY_PARTS_MAX = 6 };

/* Rows are in the order of these, unless the request sorts them. */
struct row_key {
    struct bytes parts[KEY_PARTS_MAX];
};

#define ROW_KEY(...) (&(struct row_key){{__VA_ARGS__}})

struct listing;

struct collection {
    const struct row_source *sources; /* The sources call listing_offer(). */
    /* Returns NULL if the object has gone. */
    json_t *(*render)(const struct view *view, const struct row_key *key);
    /* Changes a row once it has the other nodes' shares. May be NULL. */
    void (*complete)(json_t *row, const struct listing *listing, const struct row_key *key);
    uint8_t name_part; /* The part of the key that a filter looks at. */
    bool has_totals;   /* Its rows add up the lengths of queues: see meters_refresh(). */
};

struct listing_filter {
    struct bytes name;             /* The name must contain this text, in either case. */
    const struct pattern *pattern; /* If it is not NULL, the name must match this instead. */
    struct bytes search_in;        /* Paths, separated by commas, of members that may match in place of the name. */
    struct bytes where;            /* "PATH" for a member that must be true or not zero, "PATH=TEXT", or empty. */
    struct bytes sort;             /* The path of a member, or empty. */
    bool reverse;
};

struct listing {
    struct table_scan scan;
    const struct collection *collection;
    const struct cluster_query *cluster_query; /* Borrowed, and NULL on a node that stands alone. */
    struct listing_filter filter;
    struct ring blocks; /* Holds struct buffer: what the heap points into. */
    struct ring heap;
    size_t size;
    struct buffer scratch;
    uint64_t offered;
    bool withheld;   /* There is a row that the user may not see. */
    bool overflowed; /* The node's listings hold too much, so keys are missing. */
};

void listing_open(struct listing *listing, const struct view *view, const struct collection *collection,
                  struct listing_filter filter);
/* Accepts a zeroed listing. */
void listing_close(struct listing *listing);
/* Returns false once the listing has all keys. */
bool listing_gather(struct listing *listing);
/* Takes the first key, which lasts as long as the listing. Returns false if there is none. */
bool listing_take(struct listing *listing, struct row_key *key);

/* Returns NULL if the object has gone. */
json_t *listing_render(const struct listing *listing, const struct row_key *key);

static inline size_t listing_count(const struct listing *listing)
{
    return listing->heap.count;
}

/* These are for sources. The first serves a table of a vhost, with the keys (vhost, name). */
void listing_offer_by_name(struct table_scan *scan, struct vhost *vhost, struct hash_link *item);
void listing_offer(struct table_scan *scan, const struct row_key *key);
void listing_withhold(struct table_scan *scan);
