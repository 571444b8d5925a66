#include "streams/tiering/missing_object.h"

/* A new link is heard before Raft has sent anything on it, so one contact does not tell what has committed. */
enum { CONTACTS_NEEDED = 3, CONTACT_SPACING = 900 /* Milliseconds. */ };

bool missing_object_is_lost(struct missing_object *missing, const struct replica *replica)
{
    if (replica->serving && replica_is_sole(replica))
        return true;
    if (missing->contacts >= CONTACTS_NEEDED)
        return replica->applied.index >= missing->commit_index;
    struct leader_contact contact = replica_leader_contact(replica);
    uint64_t now = replica->loop->now;
    if (!contact.time)
        missing->contacts = 0;
    else if (contact.time > missing->checked_at && now >= missing->checked_at + CONTACT_SPACING)
        *missing = (struct missing_object){now, contact.commit_index, missing->contacts + 1};
    return missing->contacts >= CONTACTS_NEEDED && replica->applied.index >= missing->commit_index;
}
