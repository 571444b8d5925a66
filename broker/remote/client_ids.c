#include "broker/remote/client_ids.h"

#include "broker/model/name.h"
#include "broker/model/state.h"

static struct client_id_claim *find(const struct broker *broker, struct bytes names)
{
    return HASH_FIND(&broker->announcements->client_ids, names, struct client_id_claim, by_names);
}

static void announce_claim(struct broker *broker, uint64_t node, const struct client_id_claim *claim, bool is_new)
{
    struct scanner names = scanner_of(claim->by_names.key);
    struct buffer rest = {0};
    buffer_add_short(&rest, scan_short(&names));
    buffer_add_short(&rest, names.rest);
    buffer_add_u64(&rest, claim->rank);
    buffer_add_u8(&rest, is_new);
    announce(broker, node, ANNOUNCE_CLAIM, buffer_bytes(&rest));
    buffer_free(&rest);
}

void client_ids_claim(struct broker *broker, struct client_id_claim *claim, struct bytes vhost, struct bytes id)
{
    struct name_pair space;
    struct bytes names = name_pair(&space, vhost, id);
    struct client_id_claim *former = find(broker, names);
    if (former)
        former->lost(former);
    hash_add(&broker->announcements->client_ids, &claim->by_names, bytes_copy(names));
    announce_claim(broker, 0, claim, true);
}

void client_ids_release(struct broker *broker, struct client_id_claim *claim)
{
    struct bytes names = claim->by_names.key;
    if (!names.data)
        return;
    hash_remove(&broker->announcements->client_ids, &claim->by_names);
    claim->by_names.key = (struct bytes){0};
    bytes_free(names);
}

void client_ids_receive(struct broker *broker, uint64_t node, struct scanner *in)
{
    struct name_pair space;
    struct bytes vhost = scan_short(in), id = scan_short(in);
    uint64_t rank = scan_u64(in);
    bool is_new = scan_u8(in);
    struct client_id_claim *own = in->failed ? NULL : find(broker, name_pair(&space, vhost, id));
    if (!own)
        return;
    bool is_later = rank == own->rank ? node > nodes_own_id(broker) : rank > own->rank;
    own->is_superseded = is_later && !is_new;
    if (is_later || (is_new && own->is_established))
        own->lost(own);
    else
        announce_claim(broker, node, own, false);
}

void client_ids_announce_all(struct broker *broker, uint64_t node)
{
    HASH_EACH (claim, &broker->announcements->client_ids, struct client_id_claim, by_names)
        announce_claim(broker, node, claim, false);
}

void client_ids_note_partition_ended(struct broker *broker)
{
    HASH_EACH (claim, &broker->announcements->client_ids, struct client_id_claim, by_names)
        claim->partition_ended(claim);
}
