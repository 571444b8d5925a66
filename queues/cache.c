#include "queues/cache.h"

static void trim(struct task *task)
{
    struct message_cache *cache = CONTAINER_OF(task, struct message_cache, trim);
    struct cache_user *user = LIST_POP(&cache->users, struct cache_user, link);
    if (!user)
        return;
    user->evict(user);
    if (cache->used > cache->budget - cache->budget / 8)
        loop_yield(cache->loop, task);
}

void cache_init(struct message_cache *cache, struct loop *loop, size_t budget)
{
    *cache = (struct message_cache){.loop = loop, .budget = budget, .trim.run = trim};
    list_init(&cache->users);
}

void cache_close(struct message_cache *cache)
{
    task_cancel(&cache->trim);
}

void cache_touch(struct message_cache *cache, struct cache_user *user)
{
    list_remove(&user->link);
    list_add(&cache->users, &user->link);
}
