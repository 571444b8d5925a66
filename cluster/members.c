#include "cluster/members.h"

size_t members_find(const struct members *members, uint64_t id)
{
    size_t slot = 0;
    while (slot < members->count && members->ids[slot] != id)
        slot++;
    return slot;
}

size_t members_find_node(const struct members *members, uint64_t node)
{
    size_t slot = 0;
    while (slot < members->count && member_node(members->ids[slot]) != node)
        slot++;
    return slot;
}

size_t members_voter_count(const struct members *members)
{
    return (size_t)__builtin_popcount(members->voters);
}

void members_put(struct members *members, uint64_t id, bool voter)
{
    size_t slot = members_find(members, id);
    assert(slot < MEMBERS_MAX);
    if (slot == members->count)
        members->count++;
    members->ids[slot] = id;
    members->voters = (uint16_t)((members->voters & ~(1U << slot)) | (unsigned)voter << slot);
}

void members_remove(struct members *members, size_t slot)
{
    struct members rest = {0};
    for (size_t i = 0; i < members->count; i++)
        if (i != slot)
            members_put(&rest, members->ids[i], members_votes(members, i));
    *members = rest;
}

void members_encode(const struct members *members, struct buffer *out)
{
    buffer_add_u8(out, members->count);
    for (size_t i = 0; i < members->count; i++) {
        buffer_add_u64(out, members->ids[i]);
        buffer_add_u8(out, members_votes(members, i));
    }
}

struct members members_scan(struct scanner *in)
{
    struct members members = {0};
    for (unsigned left = scan_u8(in); left > 0 && !in->failed; left--) {
        uint64_t id = scan_u64(in);
        if (id == 0 || members.count == MEMBERS_MAX || members_have(&members, id))
            scanner_fail(in);
        else
            members_put(&members, id, scan_u8(in));
    }
    return members;
}

bool members_parse_change(struct bytes payload, struct members *members)
{
    struct scanner in = scanner_of(payload);
    struct members found = members_scan(&in);
    if (!scanner_done(&in) || found.voters == 0)
        return false;
    *members = found;
    return true;
}
