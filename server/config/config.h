/* config.h: the broker's configuration, under the keys of rabbitmq.conf and with RabbitMQ's defaults.
 * Ownership: the structure owns its strings.
 * Failure: a bad value is an error that names the file, the line and the key. So is a key that Leveret does not
 * implement, unless config_unsupported.h finds it harmless. */
#pragma once

#include <sys/socket.h>

#include "core/base/error.h"
#include "core/base/ring.h"

enum { LISTENERS_MAX = 16 };

/* A port that was given alone has the IPv6 any-address, which stands for all interfaces of both families. */
struct listeners {
    struct sockaddr_storage addresses[LISTENERS_MAX];
    size_t count;
};

struct tls_config {
    char *certfile, *keyfile, *cacertfile, *password; /* NULL if not set. */
    char *ciphers;                                    /* Separated by colons, or NULL. */
    int64_t versions;                                 /* A bit for each enum tls_version; zero if not set. */
    int64_t verify_peer, depth;
    bool fail_if_no_peer_cert, honor_cipher_order;
};

enum { LISTENER_DEFAULT, LISTENER_NONE };

/* The ports of one HTTP service. */
struct web_config {
    int64_t default_port, port, tls_port; /* The last two are negative when unset. */
    int64_t plain_listener;
    bool port_is_tls; /* Set by management.listener.ssl. Loading then turns `port` into `tls_port`. */
    struct sockaddr_storage host, tls_host;
    struct listeners defaults; /* The plain listeners if no port is set. Empty if `host` is. */
    struct tls_config tls;
};

struct cluster_config {
    char *node_name, *secret_file, *advertise; /* NULL if not set. */
    struct listeners listen;                   /* Only the last address is used. */
    struct ring peers;                         /* Holds char pointers, as "host:port". */
    int64_t node_timeout;                      /* Milliseconds. */
    int64_t queue_locator, stream_locator; /* One more than in struct broker_options. The second is -1 if not set. */
};

struct stream_config {
    struct listeners tcp_listeners, tls_listeners;
    bool has_default_listeners; /* The plain ones follow those of AMQP. */
    char *host, *tls_host;      /* As advertised; NULL if not set. */
    int64_t port, tls_port;     /* As advertised; zero if not set. */
    int64_t heartbeat;          /* Seconds; zero for none. */
    int64_t frame_max;          /* Zero for no limit. */
};

struct config {
    struct stream_config stream;
    struct cluster_config cluster;
    struct listeners tcp_listeners, tls_listeners;
    struct tls_config tls;
    struct web_config api, metrics;
    char *path_prefix; /* NULL if it is not set. */
    int64_t max_body_size;
    bool metrics_per_object;
    bool metrics_are_configured;                         /* Some key begins with "prometheus.". */
    char *definitions;                                   /* A file or a directory to import at the start, or NULL. */
    int64_t definitions_backend;                         /* Has no effect: there is only one backend. */
    int64_t mechanisms;                                  /* A bit for each enum mechanism. */
    int64_t login_from, login_san_type, login_san_index; /* As in struct certificate_field. */

    char *default_user, *default_pass, *default_vhost;
    char *default_configure, *default_write, *default_read;
    char *default_user_tags;    /* Separated by spaces. */
    struct ring loopback_users; /* Holds char pointers. */

    int64_t heartbeat;                           /* Seconds; zero for none. */
    int64_t frame_max, channel_max;              /* Zero for no limit. */
    int64_t max_message_size;                    /* Bytes. */
    int64_t handshake_timeout, consumer_timeout; /* Milliseconds. "infinity" is INT64_MAX. */

    /* Each is negative when unset. Bytes, where set, win over the share of the machine's memory. */
    double memory_high_share, disk_low_share;
    int64_t memory_high_bytes, disk_low_bytes, memory_total_override;
    int64_t default_queue_type; /* An enum queue_type. */

    char *cluster_name; /* NULL if it is not set. */
    char *product, *version;
    int64_t log_level; /* An enum logger_level. */
    int64_t log_as_json;
    bool log_console; /* Has no effect: standard error is the only place for the log. */
};

void config_init(struct config *config);
/* Applies `path`, which may be NULL, the conf.d beside it and the environment, and sets the log format. After a failure
 * the configuration is partly changed, and still needs config_free(). */
bool config_load(struct config *config, const char *path, struct error *err);
void config_free(struct config *config);
struct listeners config_web_listeners(const struct web_config *web, bool tls);
