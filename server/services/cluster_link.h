/* cluster_link.h: the sockets under the mesh: the port that other nodes dial, and the dialing of theirs.
 * A node is in a cluster, or can come to be, if it has a secret. */
#pragma once

#include "broker/broker.h"
#include "core/net/dialer.h"
#include "core/tls/tls_secret.h"

struct cluster_config;
struct server;

struct cluster_link {
    struct mesh_dialer mesh_dialer;
    struct tls_secret secret;
    struct dialer *dialer;
    struct listener *listener;
    int descriptor;
    struct address bound;
    char address[MESH_TEXT_MAX + 1];
    int published_port;
};

#define CLUSTER_LINK_CLOSED ((struct cluster_link){.descriptor = -1, .published_port = -1})

bool cluster_link_has_secret(const struct cluster_config *config);
/* Whether the secret is there if it is needed, and can be read. */
bool cluster_link_check(const struct cluster_config *config, struct error *err);
/* Before the broker opens: reads the secret, binds the port, and fills in the options that concern the cluster. */
bool cluster_link_prepare(struct server *server, struct broker_options *options, struct error *err);
/* After the broker has opened: starts accepting links. */
void cluster_link_start(struct server *server);
/* Ends all links to other nodes. It may follow any of the above, whether they have succeeded or not. */
void cluster_link_close(struct server *server);
/* As in struct mgmt_options; the context is the server. */
bool cluster_link_join(void *server, const char *address, struct error *err);
/* Whether a node that has the secret answers there. It runs the loop meanwhile, and needs no broker. */
bool cluster_link_probe(struct server *server, const char *address, struct error *err);
