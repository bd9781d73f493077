package transport

// TakeNoShortCuts leaves all work to the general code.
func (qp *QP) TakeNoShortCuts() { qp.express = false }
