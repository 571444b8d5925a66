/* shovel.h: dynamic shovels, with RabbitMQ's parameters. */
#pragma once

#include "bridges/bridges.h"

extern const struct bridge_kind shovel_kind;
