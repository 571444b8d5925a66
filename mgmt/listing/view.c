#include "mgmt/listing/view.h"

/* In place of an enum part, in an encoded view. An older node skips them. */
enum { EXTERNAL_VHOSTS = UINT8_MAX, USER_ID = UINT8_MAX - 1 };

unsigned roles_of(const struct principal *principal)
{
    static const struct {
        const char *tag;
        unsigned roles;
    } tags[] = {
        {"management", ROLE_MANAGEMENT},
        {"policymaker", ROLE_MANAGEMENT | ROLE_POLICYMAKER},
        {"monitoring", ROLE_MANAGEMENT | ROLE_MONITORING},
        {"administrator", ROLE_MANAGEMENT | ROLE_POLICYMAKER | ROLE_MONITORING | ROLE_ADMINISTRATOR},
    };
    unsigned roles = 0;
    for (size_t i = 0; i < LENGTH(tags); i++)
        if (principal_has_tag(principal, bytes_of(tags[i].tag)))
            roles |= tags[i].roles;
    return roles;
}

bool view_sees_vhost(const struct view *view, struct bytes vhost, unsigned roles)
{
    if (view->roles & roles)
        return true;
    for (struct scanner in = scanner_of(view->vhosts); in.rest.size;)
        if (bytes_equal(scan_short(&in), vhost))
            return true;
    const struct user *user = view->is_external ? NULL : user_find(view_broker(view), view->user);
    return user && permission_find(user, (struct permission_scope){.vhost = vhost});
}

unsigned view_step_cost(const struct view *view)
{
    enum { ROW_COST = 128, SAMPLES_PER_ROW = 4 };
    if (view->uses_pattern)
        return LOOP_BUDGET;
    uint64_t samples = 0;
    for (const struct history_range *range = view->histories; range < view->histories + HISTORY_KIND_COUNT; range++)
        samples += range->age ? range->age / range->step : 0;
    return (unsigned)(ROW_COST * (1 + samples / SAMPLES_PER_ROW));
}

void view_encode(const struct view *view, struct buffer *out)
{
    buffer_add_long(out, view->user);
    buffer_add_long(out, view->reason);
    buffer_add_varint(out, view->roles);
    buffer_add_u8(out, view->without_rates);
    buffer_add_u8(out, view->in_detail);
    for (size_t i = 0; i < HISTORY_KIND_COUNT; i++) {
        buffer_add_u32(out, view->histories[i].age);
        buffer_add_u32(out, view->histories[i].step);
    }
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (!view->parts[i].data)
            continue;
        buffer_add_u8(out, (uint8_t)i);
        buffer_add_long(out, view->parts[i]);
    }
    buffer_add_u8(out, USER_ID);
    buffer_add_u32(out, sizeof view->user_id);
    buffer_add_u64(out, view->user_id);
    if (view->is_external) {
        buffer_add_u8(out, EXTERNAL_VHOSTS);
        buffer_add_long(out, view->vhosts);
    }
}

bool view_decode(struct view *view, struct mgmt *mgmt, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    *view = (struct view){.mgmt = mgmt, .user = scan_long(&in)};
    view->reason = scan_long(&in);
    view->roles = (unsigned)scan_varint(&in);
    view->without_rates = scan_u8(&in);
    view->in_detail = scan_u8(&in);
    for (struct history_range *range = view->histories; range < view->histories + HISTORY_KIND_COUNT; range++) {
        range->age = scan_u32(&in);
        range->step = scan_u32(&in);
        if (range->age && !range->step)
            scanner_fail(&in);
    }
    while (in.rest.size) {
        uint8_t part = scan_u8(&in);
        struct bytes value = scan_long(&in);
        if (part < PART_COUNT)
            view->parts[part] = value;
        if (part == USER_ID && value.size == sizeof view->user_id)
            view->user_id = load_u64(value.data);
        if (part == EXTERNAL_VHOSTS) {
            view->is_external = true;
            view->vhosts = value;
        }
    }
    return !in.failed;
}
