/* setting_catalog.h: the table of settings, described for a form that offers them. */
#pragma once

#include "core/base/buffer.h"

/* Appends a field table for each setting, as the items of a field array:
 *
 *   key          as in a policy; the argument has "x-" before it
 *   type         "integer", "number", "boolean" or "string"
 *   min, words   the least value of an integer, and the strings that are allowed; where there are such limits
 *   used_by      the queue types on which the argument has an effect, and "policies" and "operator-policies" if they
 *                may set the key
 */
void setting_catalog_describe(struct buffer *out);
