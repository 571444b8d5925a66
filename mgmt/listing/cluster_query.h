/* cluster_query.h: what the other nodes of a cluster know of a listing. The topology is the same on all, but a
 * connection is on one, and each counts only what its own clients do and the queues that it serves. So each node that
 * is up renders the same listing for the same user, and sends the rows that it alone has, and its share of the
 * statistics in the other rows.
 * Failure: a node that goes down or does not answer in time is left out, and that is logged. */
#pragma once

#include "mgmt/listing/listing.h"

struct cluster_query;

void cluster_query_service_open(struct mgmt *mgmt);
/* Ends the answers to other nodes that are under way. */
void cluster_query_service_close(struct mgmt *mgmt);

/* Returns NULL if there is nobody or nothing to ask. Otherwise `request` completes later. It fails if a node has
 * too many listings under way. */
struct cluster_query *cluster_query_start(const struct view *view, const struct collection *collection,
                                          struct request *request);
/* This function and those below accept NULL. */
void cluster_query_free(struct cluster_query *query);
/* Whether that node has sent all that it has. */
bool cluster_query_has_answer(const struct cluster_query *query, uint64_t node);
/* Offers the keys of the rows that only other nodes have. */
void cluster_query_offer(const struct cluster_query *query, struct listing *listing);
/* Takes over this node's row, which may be NULL, and gives that of the whole cluster. */
json_t *cluster_query_complete(const struct cluster_query *query, const struct row_key *key, json_t *row);
