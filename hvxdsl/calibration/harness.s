// Runs the loops whose numbers it is given. library.py defines the names in capitals, and appends the loops.
// A loop has the arena in r16, VTCM in r17 and the arena's data in r27. Across an import it may keep r26.

    .globl calibrate_skel_handle_invoke, measure
    .type calibrate_skel_handle_invoke,@function
calibrate_skel_handle_invoke:
    { p0 = cmp.eq(r2,##CLOSE); r0 = #0 }
    { if (p0) jumpr r31; p1 = cmp.eq(r2,##OPEN) }
    { if (p1) jump .Lopen; p0 = cmp.eq(r2,##RUN) }
    { r0 = #UNSUPPORTED; if (!p0) jumpr r31 }
    { r0 = memw(r3+#0); r1 = memw(r3+#4) }
    { r2 = memw(r3+#8); r3 = memw(r3+#16) }
    jump measure
.Lopen:
    { memw(r3+#16) = #1; memw(r3+#20) = #0 }
    jumpr r31

// Fields at the arena's start.
REQUEST = 0
RESOURCES = 128
VTCM_ADDRESS = 384
VTCM_GRANTED = 388
THREAD_ID = 392
THREAD_STATUS = 396
PINGS = 400
THREAD_ATTRIBUTES = 512
PING = 640
PONG = 768
DESCRIPTOR = 896
OFFSETS = 1024
FIELDS_END = 1152
STACK = 16384

.macro vote first, third, fifth=0, sixth=0
    { memw(r16+#REQUEST) = ##\first; r0 = r16 }
    { memw(r16+#REQUEST+8) = ##\third; r1 = r16 }
    memw(r16+#REQUEST+16) = ##\fifth
    memw(r16+#REQUEST+20) = ##\sixth
    call HAP_power_set@PLT
.endm

.macro resources action
    r0 = add(r16,#RESOURCES)
    call compute_resource_\action@PLT
.endm

.macro leave_unless_zero label
    { p0 = cmp.eq(r0,#0); if (!p0.new) jump:nt \label }
.endm

// `vextract` waits for all that the vector unit has queued.
.macro drain
    r15 = #0
    r15 = vextract(v0,r15)
.endm

.macro start_clocks
    drain
    r25:24 = utimer
    r23:22 = upcycle
.endm

.macro stop_clocks
    drain
    r1:0 = upcycle
    r3:2 = utimer
    { r1:0 = sub(r1:0,r23:22); r3:2 = sub(r3:2,r25:24) }
    { memd(r20+#0) = r1:0; memd(r20+#8) = r3:2 }
.endm

// int measure(const uint32_t *loops, int loops_bytes, uint64_t (*cycles_and_ticks)[2], void *arena)
    .type measure,@function
measure:
    allocframe(#56)
    { memd(r29+#0) = r17:16; memd(r29+#8) = r19:18 }
    { memd(r29+#16) = r21:20; memd(r29+#24) = r23:22 }
    { memd(r29+#32) = r25:24; memd(r29+#40) = r27:26 }
    { r18 = r0; r19 = add(r0,r1); r20 = r2; r16 = r3 }
    { loop0(1f,#FIELDS_END/128); v0 = #0 }
1:  { vmem(r3++#1) = v0 }:endloop0
    vote VOTE_0, VOTE_8, VOTE_16, VOTE_20
    r26 = #NO_VTCM
    resources attr_init
    { r1 = ##VTCM_BYTES; r3 = #0 }
    r2 = r1
    resources attr_set_vtcm_param_v2
.if HMX
    // Without these votes, the first HMX instruction hangs the DSP.
    r26 = #NO_HMX
    vote POWER_HVX, 1
    vote POWER_HMX, 1
    leave_unless_zero .Lwithdraw
    r1 = #1
    resources attr_set_hmx_param
.endif
    r1 = #0
    resources acquire
    { r21 = r0; p0 = cmp.eq(r0,#0); if (p0.new) jump:nt .Lwithdraw }
    { r1 = add(r16,#VTCM_ADDRESS); r2 = add(r16,#VTCM_GRANTED) }
    resources attr_get_vtcm_ptr_v2
    { r17 = memw(r16+#VTCM_ADDRESS); r0 = memw(r16+#VTCM_GRANTED) }
    p0 = cmp.gtu(r0,##VTCM_BYTES-1)
    if (!p0) jump .Lrelease
.Lnext:
    // A loop that cannot run leaves zeros.
    { r0 = memw(r18++#4); r3:2 = #0 }
    { memd(r20+#0) = r3:2; memd(r20+#8) = r3:2 }
    { r1 = add(pc,##.Lloops@PCREL); r27 = add(r16,##DATA) }
    r0 = addasl(r1,r0,#3)
    callr r0
    { r20 = add(r20,#16); p0 = cmp.gtu(r19,r18); if (p0.new) jump:t .Lnext }
    r26 = #0
.Lrelease:
    r0 = r21
    call compute_resource_release@PLT
.Lwithdraw:
    r0 = r16
    call HAP_power_destroy_client@PLT
    r0 = r26
    { r17:16 = memd(r29+#0); r19:18 = memd(r29+#8) }
    { r21:20 = memd(r29+#16); r23:22 = memd(r29+#24) }
    { r25:24 = memd(r29+#32); r27:26 = memd(r29+#40) }
.Lgive_up:
    dealloc_return

// Sets up all but the call of qurt_thread_create, for a thread that answers so many pings.
.macro prepare_thread pings
    { r0 = add(r16,#PING); r1 = #0 }
    call qurt_sem_init_val@PLT
    { r0 = add(r16,#PONG); r1 = #0 }
    call qurt_sem_init_val@PLT
    call qurt_thread_get_id@PLT
    call qurt_thread_get_priority@PLT
    { r1 = add(r16,#THREAD_ATTRIBUTES); r2 = #\pings }
    { memh(r1+#THREAD_PRIORITY) = r0; memw(r16+#PINGS) = r2 }
    memw(r1+#0) = ##THREAD_0
    memw(r1+#20) = ##THREAD_20
    { memw(r1+#24) = ##THREAD_24; r0 = add(r16,#STACK) }
    memw(r1+#THREAD_STACK) = r0
.endm

.macro create_thread
    { r0 = add(r16,#THREAD_ID); r1 = add(r16,#THREAD_ATTRIBUTES); r3 = r16 }
    r2 = add(pc,##.Lanswer@PCREL)
    call qurt_thread_create@PLT
    leave_unless_zero .Lgive_up
.endm

.macro join_thread
    { r0 = memw(r16+#THREAD_ID); r1 = add(r16,#THREAD_STATUS) }
    call qurt_thread_join@PLT
    r0 = add(r16,#PING)
    call qurt_sem_destroy@PLT
    r0 = add(r16,#PONG)
    call qurt_sem_destroy@PLT
.endm

.Lanswer:
    allocframe(#0)
    { r16 = r0; r17 = memw(r0+#PINGS) }
1:  { p0 = cmp.eq(r17,#0); if (p0.new) jump:nt 2f }
    r0 = add(r16,#PING)
    call qurt_sem_down@PLT
    { r0 = add(r16,#PONG); r1 = #1 }
    call qurt_sem_add@PLT
    { r17 = add(r17,#-1); jump 1b }
2:  r0 = #0
    call qurt_thread_exit@PLT
    dealloc_return
