#include "mgmt/view.h"

unsigned roles_of(const struct user *user)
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
        if (user_has_tag(user, bytes_of(tags[i].tag)))
            roles |= tags[i].roles;
    return roles;
}

bool view_sees_vhost(const struct view *view, struct bytes vhost, unsigned roles)
{
    if (view->roles & roles)
        return true;
    const struct user *user = user_find(view_broker(view), view->user);
    return user && permission_find(user, (struct permission_scope){.vhost = vhost});
}
