// The op families, each a folder here. The build, the module and the tools all read this list.
AX_FAMILY(map)
AX_FAMILY(reduce)
AX_FAMILY(gather)
AX_FAMILY(loss)
AX_FAMILY(fuse)
AX_FAMILY(tree)
AX_FAMILY(layer)
AX_FAMILY(matmul)
