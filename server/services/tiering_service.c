/* Gives the broker its object store, and lets it write there once it is safe to. */
#include "broker/nodes/tiering_controller.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"
#include "server/epoch_marker.h"
#include "server/services/object_store_setup.h"
#include "server/services/service.h"

struct tiering_options tiering_service_open(struct server *server)
{
    const struct object_store_config *config = &server->config->object_store;
    server->object_store = server_open_object_store(&server->reactor, config);
    struct tiering_options options = TIERING_DEFAULTS;
    options.store = server->object_store;
    options.upload_interval = (uint64_t)config->upload_interval;
    options.cache_size = (size_t)config->cache_size;
    return options;
}

/* Only a node that is in touch with its cluster knows all the claims. */
static bool try_to_renounce(struct server *server, struct request *request)
{
    if (!nodes_have_booted(server->broker) || topology_is_cut_off(broker_topology(server->broker)))
        return false;
    *request = (struct request){0};
    epoch_claims_renounce(server->broker, request);
    return server_await(server, request, &(struct error){0});
}

static bool begin_new_epochs(struct server *server, struct error *err)
{
    enum { RETRY_DELAY = 100 };
    struct request renounced = {0};
    while (!server->stopping && !try_to_renounce(server, &renounced))
        server_run_until(server, &server->stopping, RETRY_DELAY);
    if (server->stopping)
        return true;
    if (renounced.count)
        logger_warning(
            "this data directory has been copied, restored or salvaged, so its tiered streams no longer delete the "
            "objects that they have uploaded so far; see take_stream_ownership");
    return epoch_marker_remove(&server->disk.disk, err);
}

static bool prepare(struct server *server, struct error *err)
{
    const char *directory = server->config->object_store.directory;
    /* A check of the configuration must not create the directory, perhaps as another user. */
    if (directory && !server->trial_of && !server_create_store_directory(&server->disk.disk, directory, err))
        return false;
    if (server->object_store && !epoch_marker_write_if_copied(&server->disk.disk, server->data_directory, err))
        return false;
    if (disk_has(&server->disk.disk, EPOCH_MARKER) && !begin_new_epochs(server, err))
        return false;
    if (!server->trial_of && !server->stopping)
        tiering_controller_start(server->broker);
    return true;
}

static void list_ports(struct server *server, struct ring *ports)
{
}

const struct service tiering_service = {.prepare = prepare, .list_ports = list_ports};
