#include "server/services/peer_address.h"

#include "core/base/logger.h"

/* The mesh never forgets a contact, and must keep room for the addresses that the topology records. */
enum { EXPANDED_CONTACTS_MAX = 40 };

struct answers {
    uint64_t node; /* A node that has answered, or zero. */
    bool from_several_nodes;
    size_t answered[2], silent[2]; /* For IPv4 and IPv6. */
    struct address *preferred, *missing;
};

/* Returns zero if no node is up at the address. */
static uint64_t node_at(struct mesh *mesh, const struct address *address)
{
    struct address_text text = address_format(address);
    bool may_add = mesh->contacts.count < EXPANDED_CONTACTS_MAX;
    for (size_t i = 0; i < mesh->contacts.count; i++)
        may_add |= strcmp(mesh_contact_at(mesh, i)->address, text.text) == 0;
    const struct mesh_contact *contact = may_add ? mesh_add_contact(mesh, text.text, false) : NULL;
    return contact && mesh_is_up(mesh, contact->node) ? contact->node : 0;
}

static struct answers gather_answers(struct mesh *mesh, struct address *addresses, size_t count)
{
    struct answers answers = {.preferred = addresses};
    for (struct address *address = addresses; address < addresses + count; address++) {
        uint64_t node = node_at(mesh, address);
        bool is_v6 = address->any.sa_family == AF_INET6;
        if (!node) {
            answers.silent[is_v6]++;
            answers.missing = address;
            continue;
        }
        answers.answered[is_v6]++;
        answers.from_several_nodes |= answers.node && answers.node != node;
        /* This node never goes down, so a name that led here would never be resolved again. */
        if (!answers.node || answers.node == mesh->self.node.id) {
            answers.node = node;
            answers.preferred = address;
        }
    }
    return answers;
}

/* Whether the configuration names each node separately, and no other of its names leads to this one's node. The
 * addresses that are silent are then taken for further addresses of that node. */
static bool names_one_node(const struct mesh *mesh, const struct mesh_contact *name, const struct answers *answers)
{
    size_t others = 0;
    for (size_t i = 0; i < mesh->contacts.count; i++) {
        const struct mesh_contact *other = mesh_contact_at(mesh, i);
        if (other == name || !other->configured)
            continue;
        if (other->node == answers->node)
            return false;
        others++;
    }
    return answers->node && !answers->from_several_nodes && others > 0;
}

/* The nodes need not listen on both IPv4 and IPv6, so the addresses of either are enough. */
static bool all_have_answered(const struct answers *answers)
{
    for (size_t family = 0; family < 2; family++) {
        size_t other = 1 - family;
        if (answers->answered[family] >= MAX(1, answers->answered[other] + answers->silent[other]) &&
            !answers->silent[family])
            return true;
    }
    return !answers->missing;
}

bool peer_address_expand(struct mesh *mesh, const struct mesh_contact *name, struct address *addresses, size_t count)
{
    if (!name->configured || count < 2)
        return true;
    struct answers answers = gather_answers(mesh, addresses, count);
    if (!mesh->self.node.cluster && !all_have_answered(&answers) && !names_one_node(mesh, name, &answers)) {
        logger_limited(LOGGER_INFO, "%s has %zu addresses, and no node has answered yet at %s", name->address, count,
                       address_format(answers.missing).text);
        return false;
    }
    address_swap(addresses, answers.preferred);
    return true;
}
