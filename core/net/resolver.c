#include "core/net/resolver.h"

#include <event2/dns.h>
#include <sys/stat.h>

#include "core/base/logger.h"

#define SETTINGS_FILE "/etc/resolv.conf"

struct resolver {
    struct reactor *reactor;
    struct evdns_base *dns; /* Created for the first host that is a name. */
    struct stat settings;   /* The file's status when it was last read, or zeros if it was missing. */
};

/* A query outlives a cancelled lookup, because evdns still calls back for it. */
struct dns_query {
    struct lookup *lookup; /* NULL once that is cancelled. */
    struct loop *loop;
    struct evdns_getaddrinfo_request *request;
    char *host;
};

static void add_address(struct lookup *lookup, const struct evutil_addrinfo *found)
{
    struct sockaddr_storage storage = {0};
    memcpy(&storage, found->ai_addr, found->ai_addrlen);
    struct address address = address_of(&storage);
    for (size_t i = 0; i < lookup->count; i++)
        if (strcmp(address_host(&lookup->addresses[i]).text, address_host(&address).text) == 0)
            return;
    lookup->addresses[lookup->count++] = address;
}

static void on_resolved(int result, struct evutil_addrinfo *addresses, void *argument)
{
    struct dns_query *query = argument;
    struct lookup *lookup = query->lookup;
    if (lookup) {
        if (result != 0)
            logger_limited(LOGGER_WARNING, "cannot find the address of %s: %s", query->host,
                           evutil_gai_strerror(result));
        for (const struct evutil_addrinfo *at = addresses; at && lookup->count < LOOKUP_ADDRESSES_MAX; at = at->ai_next)
            add_address(lookup, at);
        lookup->query = NULL;
        loop_defer(query->loop, &lookup->done);
    }
    if (addresses)
        evutil_freeaddrinfo(addresses);
    free(query->host);
    free(query);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void refresh_settings(struct resolver *resolver)
{
    evdns_base_clear_host_addresses(resolver->dns);
    evdns_base_load_hosts(resolver->dns, "/etc/hosts");
    struct stat settings;
    if (stat(SETTINGS_FILE, &settings) != 0)
        settings = (struct stat){0};
    if (evdns_base_count_nameservers(resolver->dns) > 0 && is_same_file(&settings, &resolver->settings))
        return;
    resolver->settings = settings;
    /* The queries that are under way are sent again, to the new servers. */
    evdns_base_clear_nameservers_and_suspend(resolver->dns);
    evdns_base_search_clear(resolver->dns);
    evdns_base_resolv_conf_parse(resolver->dns, DNS_OPTION_SEARCH | DNS_OPTION_NAMESERVERS | DNS_OPTION_MISC,
                                 SETTINGS_FILE);
    evdns_base_resume(resolver->dns);
}

void resolver_look_up(struct resolver *resolver, const char *target, struct lookup *lookup)
{
    const char *colon = strrchr(target, ':'), *port = colon ? colon + 1 : "0";
    int size = colon ? (int)(colon - target) : 0, bracket = size > 1 && target[0] == '[';
    struct dns_query *query = xmalloc(sizeof *query);
    *query = (struct dns_query){.lookup = lookup,
                                .loop = &resolver->reactor->loop,
                                .host = xformat("%.*s", size - 2 * bracket, target + bracket)};
    lookup->query = query;
    lookup->count = 0;

    struct evutil_addrinfo *found = NULL;
    struct evutil_addrinfo hints = {.ai_socktype = SOCK_STREAM,
                                    .ai_flags = EVUTIL_AI_NUMERICHOST | EVUTIL_AI_NUMERICSERV};
    int result = evutil_getaddrinfo(query->host, port, &hints, &found);
    if (result != 0 && !resolver->dns)
        resolver->dns = evdns_base_new(resolver->reactor->base, 0);
    if (result == 0 || !resolver->dns) {
        on_resolved(result, found, query);
        return;
    }
    refresh_settings(resolver);
    hints.ai_flags = EVUTIL_AI_NUMERICSERV;
    struct evdns_getaddrinfo_request *request =
        evdns_getaddrinfo(resolver->dns, query->host, port, &hints, on_resolved, query);
    /* An answer from /etc/hosts comes inside that call, and has freed the query. */
    if (lookup->query)
        lookup->query->request = request;
}

void lookup_cancel(struct lookup *lookup)
{
    task_cancel(&lookup->done);
    if (!lookup->query)
        return;
    lookup->query->lookup = NULL;
    evdns_getaddrinfo_cancel(lookup->query->request);
    lookup->query = NULL;
}

struct resolver *resolver_open(struct reactor *reactor)
{
    struct resolver *resolver = xmalloc(sizeof *resolver);
    *resolver = (struct resolver){.reactor = reactor};
    return resolver;
}

void resolver_close(struct resolver *resolver)
{
    if (resolver->dns) {
        /* A cancelled query reports through the loop, and only then lets go of its memory. */
        event_base_loop(resolver->reactor->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
        evdns_base_free(resolver->dns, 0);
    }
    free(resolver);
}
