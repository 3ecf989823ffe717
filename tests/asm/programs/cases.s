// Programs whose objects must equal llvm-mc's. After a change, run `python -m tools.record_golden`.

//// a fill of zeros in code
.p2align 4,0
nop
.p2align 4,0
nop

//// the last packet takes the gap only before the second label
nop
.p2align 4
l: nop
.p2align 4
nop
.balign 32,,8
.balign 64

//// padding looks back past data
nop
.word 5
.p2align 5
nop

//// padding reorders a packet with a new value
{r0=#1;r1=#2}
.p2align 4
{v0=vmem(r0+#0);v1=v2;vmem(r1+#0)=v1.new}
.p2align 6

//// a label in another section stops padding
nop
.data
.byte 1
x: .byte 2
.text
.p2align 4
nop

//// fills of two and four bytes
.byte 1
.p2align 4
nop
.balignw 16,0x1234
.byte 1,2,3,4
.balignl 16,0x11223344

//// packets that cannot take every nop
trap0(#1)
.align 16
{r0=#1;r1=#1;r2=r3;r4=asl(r1,#1)}
.align 32
{nop}:endloop0
.align 64

//// numbered labels
1: jump 1f
1: jump 1b
jump 1f
 2:
1: nop
.word 1b-2b, 2b

//// far branches get extenders
loop0(x,#1)
.space 300
x: nop
{p0=cmp.eq(r0,#1); if (p0.new) jump:t y}
.space 2000
y: if (p0) jump z
.space 70000
z: jump x

//// a jump beyond 8 MiB
jump far
call far
.space 9000000
far: nop

//// undefined and global targets
.globl g
g: jump g
if (p0) jump g
if (p0) call u
loop0(g,r1)
{r0=#1;jump u}
if (r0!=#0) jump:nt u
jump ##u
if (p0) jump #u
{r0=r9; if (cmp.eq(r0.new,#1)) jump:t u}

//// full packets and two branches
{r1=asl(r2,#1);r3=asl(r2,#1);r9=r10;if (p0) jump u}
{if (p0) jump a; jump b}
{if (p0) jump a; if (p1) jump b;r9=#1}

//// constants defined further down
.set a,b
.set b,5
r0=#a
.word a
.set a,7
.word a

//// GNU precedence and number formats
.set x,1
.set x,x+1
r0=#x
.equ y,x*2|1+1
.word y,1+2*3<<1,-7/2,-7%2,1<2,1==2,!0,~0,1&&2,-8>>1,1!0,'a','\n',0b11,017,0x1fUL

//// aliases of labels and of undefined symbols
a: nop
.set b,a+4
.globl c
.set c,a
.word b,c
jump b
jump c
.set d,undef
.word d
.set e,undef+4
.word e

//// binding and visibility
.weak w
w: nop
jump w
.word w
.hidden h
.globl h
h: .protected p
.internal i
.local l

//// common symbols
.comm a,4,4
.comm b,8,8,8
.lcomm c,4,4,4
.local d
.comm d,16,8
.lcomm e,3
.comm f,100,16,4
.word a,b,c,d

//// data
.data
.ascii "a\x41\101\\\"", "b"
.asciz "x","y"
.string ""
.half 1,-1,65535
.quad -1,0xffffffffffffffff
.octa 5
.float 1.5,-2,1e10,inf
.double 0.1,nan
.uleb128 300
.sleb128 -300
.fill 3,2,0x1234
.fill 1,8,5
.zero 3
.skip 2,7
.org 200,9

//// distances in data
.data
a: .word b-a,.-a
.byte b-a
.uleb128 b-a
.space 200
b: .space b-a
.word u-., u-a, u+4
.byte u
.half u

//// section names, flags and the stack
.section .foo
.word 1
.section .text.x
nop
.section .bar,"awx",@nobits
.section .rodata.x
.previous
.pushsection .init_array
.word f
.popsection
.space 4
.section .note.x
.section .sdata.4,"aws",@progbits
.section .tdata.x
t: .word t

//// groups, unique and linked sections
.section .text.f,"axG",@progbits,f,comdat
.weak f
f: call g
.section .data.f,"awG",@progbits,f,comdat
.word f
.section .x,"aG",@progbits,sig
.section .y,"a",@progbits,unique,1
.byte 1
.section .y,"a",@progbits,unique,2
.section .z,"ao",@progbits,f

//// subsections
.text 1
r0=#1
.text 0
r0=#0
.subsection 2
r0=#2
.subsection 1
r1=#1

//// macro arguments
.macro m a,b=5,c:vararg
r\a=#\b
.word \c
l\@: nop
.endm
m 1,2,3,4
m 2,,7
m 3 1 + 2 9
m b=4,a=6

//// a macro that defines a macro
.macro outer n
.macro in\n
.word \n\()0
.endm
.endm
outer 1
outer 2
in1
in2
.purgem in1

//// a recursive macro
.macro rec n
.if \n
.word \n
rec (\n-1)
.else
.exitm
.endif
.byte 9
.endm
rec 5

//// repeats
.rept 3
nop
.endr
.irp r,1,2,3
r\r=#\r
.endr
.irpc c,456
.word \c
.endr
.rept 2
.rept 2
.word \+
.endr
.endr
.rept 0
bad
.endr

//// conditions
.ifdef x
.byte 1
.elseif 1
.byte 2
.else
.byte 3
.endif
.ifc a,a
.byte 4
.endif
.ifnb
.byte 5
.endif
.ifeqs "a","a"
.byte 6
.endif
.ifge -1
.if bad(
.endif
.endif

//// quoted macro arguments
.macro s x
.ascii "\x"
.endm
s "a b"
s c
.macro p x
{ \x }
.endm
p "r0=#1; r1=#2"

//// spellings of hand-written code
R0=ADD(R1,#1);{SP=ADD(SP,#-8);LR:FP=MEMD(R0)} :ENDLOOP0;if !p2 jump x
x: r1 : 0=combine(r2 r3)
{nop}: endloop0
{nop}:endloop0:endloop1
v0=#0
r0=#0*8-((13*8)+8)
r0.l=#LO(0x12345678);r0.h=#HI(0x12345678)
{}
;;
if p0 r0=#1
{p0=r1;if !p0.new r0=r2}

//// comments
# comment ' "
nop // x ; nop
/* a
b */ nop /* c */
 r0 = /*
*/ #1
  # more
l: # c
nop

//// literal pools
r0=CONST32(#5); r1:0=CONST64(#0x123456789); r2=CONST32(#s);r3=CONST32(#5)

//// odd symbol names
"a b": nop
.globl "a b"
call "a b"
call "c\"d"
r0: nop
jump r0
.word r0
a$b.c: nop

//// files, comments and attributes
.file "a.c"
x: nop
.file "b.c"
y: nop
.ident "a"
.ident "b"
.attribute Tag_arch, 73
.attribute 5,73

//// symbol types
.type a,@function
.type b,%object
.type c,STT_FUNC
.type d,"object"
.type e function
a:b:c:d:e: nop
.size a,.-a
.set f,a
.size e,4

//// addressing modes and pair constants
r0=memw(r1<<#2+##x)
r0=memw(r1=##x)
memw(r0<<#1+#8)=r1
r0=memw(r1++I:circ(m0))
r0=memw(r1++#4:circ(M1))
memb(r0+#1)=##x
{r0=##x;r1=#1}
{r0=add(r0,##x);r1=#1}
r1:0=##x
r1:0=#x
r1:0=#-129
r1:0=#0x100000005
r1:0=##5
r1:0=#128

//// call frames
.cfi_startproc
nop
.cfi_def_cfa_offset 8
.cfi_adjust_cfa_offset 8
.cfi_rel_offset r16,0
.space 300
.cfi_remember_state
.cfi_restore r16
.cfi_restore_state
.cfi_escape 1,2
.cfi_register r1,r2
.cfi_undefined lr
.cfi_offset r3,8
.cfi_endproc
.cfi_startproc
.cfi_personality 155,p
.cfi_lsda 27,l
l: nop
.cfi_endproc
.cfi_startproc simple
.cfi_signal_frame
.cfi_endproc

//// a DWARF 4 line table
.file 1 "d/a.c"
.file 2 "e" "b.c"
.loc 1 5 3
nop
.loc 2 500 1 is_stmt 0 discriminator 3
.loc 1 2
{nop;nop}
.space 400
.loc 1 3 0 basic_block epilogue_begin
nop
.loc 1 4
.word 1

//// names of special registers
diag(r0)
r0=diag
vwhist256:sat
crswap(r0,sgp)
crswap(r1:0,sgp1:0)
crswap(r1:0,s1:0)
m0=r1
c6=r1
r0=memw(r1++c6)
p3:0=r0
usr=r0
c8=r0
z=vmem(r0)
r0=add(c9,#4)
r0=memw(c11+#4)

//// a written extender
{immext(#64);r0=#1}

//// weak references
.weakref a,b
call a

//// distances in code
a: nop
b: r0=#(b-a)
r0=add(pc,##b@PCREL)
r0=##a+4
r0=##a-.
jump .
{nop; l: jump l}

//// the end
.falign
nop
.end
this is never read
//// the store of a gather without an offset
{ vtmp.w = vgather(r2,m1,v5.w).w; vmem(r1) = vtmp.new }
{ vtmp.h = vgather(r2,m0,v5.h).h; vmem(r3):nt = vtmp.new }
//// PCREL where only the paired field can hold it
near: { r4 = ##far@PCREL; r5 = r6 }
{ r8 = r9; r0 = #near@PCREL+8; r1 = memw(r2+#0) }
{ r4 = r5; jump far@PCREL }
{ p0 = cmp.eq(r4,r5); if (p0.new) jump:t near@PCREL }
loop0(far@PCREL,#1)
{ r6 = r7; r4 = memw(r3+##far@GDPLT) }
//// data with variants among code
.half entry@GOT, counter@DTPREL
r0 = #counter@DTPREL
.half 0xc000, entry@TPREL
.word 0x7f004000
loop0(far,#1)
.data
call far
