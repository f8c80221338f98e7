module watchkeeper.dev/scripts/protobuf-table

go 1.24
