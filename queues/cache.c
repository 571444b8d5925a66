#include "queues/cache.h"

static enum job_status trim(struct job *job)
{
    struct message_cache *cache = CONTAINER_OF(job, struct message_cache, trim);
    struct cache_user *user = LIST_POP(&cache->users, struct cache_user, link);
    if (user)
        user->evict(user);
    return user && cache->used > cache->budget - cache->budget / 8 ? JOB_AGAIN : JOB_WAIT;
}

void cache_init(struct message_cache *cache, struct loop *loop, size_t budget)
{
    static const struct job_type type = {trim, LOOP_BUDGET, NULL};
    *cache = (struct message_cache){.budget = budget, .trim = job_of(loop, &type)};
    list_init(&cache->users);
}

void cache_close(struct message_cache *cache)
{
    task_cancel(&cache->trim.task);
}

void cache_touch(struct message_cache *cache, struct cache_user *user)
{
    list_remove(&user->link);
    list_add(&cache->users, &user->link);
}
