// void copy_vectors(const void *source, void *destination, int count)
	.text
	.globl copy_vectors
	.type copy_vectors,@function
copy_vectors:
	{ p0 = cmp.gt(r2,#0)
	  if (!p0.new) jump:nt 2f
	  loop0(1f,r2) }
1:	{ v0.tmp = vmem(r0++#1)
	  v1 = v0
	  vmem(r1++#1) = v1.new }:endloop0
2:	jumpr lr
	.size copy_vectors, .-copy_vectors
