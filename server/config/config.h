/* config.h: the broker's configuration, under the keys of rabbitmq.conf and with RabbitMQ's defaults.
 * Ownership: the structure owns its strings.
 * Failure: a bad value is an error that names the file, the line and the key. So is a key that Leveret does not
 * implement, unless config_unsupported.h finds it harmless. */
#pragma once

#include <sys/socket.h>

#include "auth/chain_setup.h"
#include "broker/model/options.h"
#include "core/base/error.h"
#include "core/base/named_value.h"
#include "core/base/ring.h"
#include "core/net/listener.h"
#include "mgmt/web_options.h"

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
    int64_t crl_check;           /* An enum revocation_check. */
    struct ring crl_sources;     /* Holds struct named_value. */
    struct ring crl_directories; /* Holds char pointers: the paths among those. */
};

/* What a protocol's tcp_listen_options and proxy_protocol say. */
struct socket_config {
    struct socket_options options;
    bool nodelay, lingers;
    int64_t linger_time;
    enum proxy_protocol proxy_protocol;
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

enum discovery_backend { DISCOVERY_CLASSIC, DISCOVERY_DNS, DISCOVERY_KUBERNETES };

/* The keys under cluster_formation. Loading turns them into peers. */
struct formation_config {
    int64_t backend;   /* An enum discovery_backend. */
    struct ring nodes; /* Holds struct named_value. */
    char *hostname, *seed_node;
    int64_t ordinal_start, target_size;
};

struct cluster_config {
    char *node_name, *secret_file, *advertise; /* NULL if not set. */
    struct listeners listen;                   /* Only the last address is used. */
    struct ring peers;                         /* Holds char pointers, as "host:port" or "name@host". */
    struct ring optional_peers;
    enum founder_role founder_role;
    uint64_t discovery_time;
    char *cookie, *cookie_file; /* Erlang's, if it is to be the secret; else NULL. */
    int64_t port;
    struct sockaddr_storage interface;
    struct formation_config formation;
    int64_t node_timeout;                  /* Milliseconds. */
    int64_t queue_locator, stream_locator; /* One more than in struct broker_options. The second is -1 if not set. */
};

struct stream_config {
    struct socket_config socket;
    struct listeners tcp_listeners, tls_listeners;
    bool has_default_listeners; /* The plain ones follow those of AMQP. */
    char *host, *tls_host;      /* As advertised; NULL if not set. */
    int64_t port, tls_port;     /* As advertised; zero if not set. */
    int64_t heartbeat;          /* Seconds; zero for none. */
    int64_t frame_max;          /* Zero for no limit. */
};

struct mqtt_config {
    struct socket_config socket;
    struct listeners tcp_listeners, tls_listeners;
    char *vhost, *exchange;
    bool allows_anonymous, logs_in_by_certificate, disconnects_unauthorized, is_sparkplug;
    int64_t id_from, id_san_type, id_san_index; /* As in struct certificate_field. The first is -1 if it is not set. */
    int64_t queue_type;                         /* An enum session_queue_type. */
    int64_t expiry_max;                         /* Seconds. */
    int64_t connect_size_max, packet_size_max, prefetch, alias_max, login_timeout;
};

struct stomp_config {
    struct socket_config socket;
    struct listeners tcp_listeners, tls_listeners;
    char *vhost, *topic_exchange;
    char *user, *password; /* The first is NULL if it is not set. */
    bool logs_in_by_certificate, uses_http_login, connects_implicitly, hides_server, requeues_nacks;
    int64_t frame_size_max, login_timeout;
};

enum web_protocol { WEB_MQTT, WEB_STOMP, WEB_AMQP, WEB_PROTOCOL_COUNT };

struct websocket_config {
    struct web_config web;
    struct socket_config socket;
    char *path;
    struct ring origins; /* Holds struct named_value. */
    int64_t sends_text;
};

struct log_config {
    int64_t console_level, file_level; /* An enum logger_level. */
    int64_t console_as_json, file_as_json;
    bool console;
    char *file, *directory; /* NULL if not set. Loading makes `file` a whole path. */
    int64_t rotation_size, rotation_count;
};

struct object_store_config {
    /* NULL if not set. Loading removes the slashes at the end of the first two, and gives an S3 store its region. */
    char *url, *endpoint, *region, *cacertfile;
    char *access_key_id, *secret_access_key, *credentials_file;
    int64_t path_style;      /* 1 or 0. Negative if it is not set, until loading has chosen for an S3 store. */
    int64_t upload_interval; /* Milliseconds. */
    int64_t cache_size;

    /* Loading takes the URL apart. There is either a directory, or a bucket and a prefix that may be empty. */
    char *directory, *bucket, *prefix;
};

enum { CONFIG_AUTO = -1 };

struct config {
    struct auth_settings auth;
    struct object_store_config object_store;
    struct stream_config stream;
    struct mqtt_config mqtt;
    struct stomp_config stomp;
    struct websocket_config websockets[WEB_PROTOCOL_COUNT];
    struct cluster_config cluster;
    struct listeners tcp_listeners, tls_listeners;
    struct tls_config tls;

    struct web_config api, metrics;
    struct web_options web;
    struct socket_config socket;
    char *path_prefix; /* NULL if it is not set. */
    int64_t max_body_size;
    bool metrics_per_object;
    bool metrics_are_configured;                         /* Some key begins with "prometheus.". */
    char *definitions;                                   /* A file or a directory to import at the start, or NULL. */
    int64_t definitions_backend;                         /* Has no effect: there is only one backend. */
    int64_t mechanisms;                                  /* A bit for each enum mechanism. */
    int64_t login_from, login_san_type, login_san_index; /* As in struct certificate_field. */

    char *default_user, *default_pass, *default_vhost;
    char *anonymous_user, *anonymous_password;
    char *event_vhost;
    int64_t event_protocol;
    char *default_configure, *default_write, *default_read;
    char *default_user_tags;    /* Separated by spaces. */
    struct ring loopback_users; /* Holds char pointers. */

    int64_t heartbeat; /* Seconds; zero for none. */
    int64_t session_max, link_max;
    bool permits_address_v1;
    int64_t frame_max, channel_max;              /* Zero for no limit. */
    int64_t max_message_size;                    /* Bytes. */
    int64_t io_thread_count, io_thread_load;     /* The first may be CONFIG_AUTO. The second is in percent of a core. */
    int64_t handshake_timeout, consumer_timeout; /* Milliseconds. "infinity" is INT64_MAX. */

    /* Each is negative when unset. Bytes, where set, win over the share of the machine's memory. */
    double memory_high_share, disk_low_share;
    int64_t memory_high_bytes, disk_low_bytes, memory_total_override;
    int64_t default_queue_type; /* An enum queue_type. */

    char *cluster_name; /* NULL if it is not set. */
    char *product, *version;
    struct log_config log;

    struct node_limits limits;
    bool enables_type[QUEUE_TYPE_COUNT], enables_local_random;
    int64_t quorum_size;
    struct reconciliation_options reconciliation;
    int64_t scrub_period, scrub_rate;
    struct password_rules passwords;
    int64_t password_validator;
    struct pattern *password_pattern;
    int64_t adds_timestamp, adds_routing_node; /* An enum interception. */
    bool skips_unchanged_definitions;
    /* These hold struct named_value. Loading turns the first three into `vhost_defaults`. */
    struct ring default_limits, default_policies, default_users, cluster_tags, node_tags;
    struct ring vhost_defaults; /* Holds struct vhost_default. */

    struct ring files;           /* Holds char pointers: those that were read. */
    struct ring login_origins;   /* Holds struct named_value: the file and line of each key of the back ends. */
    char *pid_file;              /* May be NULL. */
    char *plugins_file;          /* NULL if nothing says where it is. */
    uint64_t plugins;            /* Enabled when the configuration was read. */
    uint64_t configured_plugins; /* Those whose listeners have keys, and so open even if they are not enabled. */
};

void config_init(struct config *config);
/* Applies `path`, which may be NULL, the conf.d beside it and the environment, and sets the format of the console log.
 * After a failure the configuration is partly changed, and still needs config_free(). */
bool config_load(struct config *config, const char *path, struct error *err);
/* The back ends of logins and the console's sign-on check their keys only when they open. If such an error begins with
 * a key, this puts the key's file and line before it. Always returns false. */
bool config_locate_error(const struct config *config, struct error *err);
void config_free(struct config *config);
/* Whether a listener on the host of `wide` takes all that one on the host of `narrow` would. */
bool config_host_covers(const struct sockaddr_storage *wide, const struct sockaddr_storage *narrow);
struct listeners config_web_listeners(const struct web_config *web, bool tls);
