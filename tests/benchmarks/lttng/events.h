#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER peer
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "./events.h"

#if !defined(EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define EVENTS_H

#include <lttng/tracepoint.h>

#define REGISTERS 64

LTTNG_UST_TRACEPOINT_EVENT(peer, word, LTTNG_UST_TP_ARGS(uint16_t, column, uint32_t, value),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint16_t, column, column)
                        lttng_ust_field_integer(uint32_t, value, value)))

LTTNG_UST_TRACEPOINT_EVENT(peer, tile, LTTNG_UST_TP_ARGS(uint16_t, tile, const uint32_t *, values),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint16_t, tile, tile)
                        lttng_ust_field_array(uint32_t, values, values, REGISTERS)))

#endif

#include <lttng/tracepoint-event.h>
