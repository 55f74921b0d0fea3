package docs

import "context"

var ctx context.Context
